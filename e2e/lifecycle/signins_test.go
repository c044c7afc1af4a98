package lifecycle

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"sync"

	"github.com/saltgate/saltgate/e2e/lab"
)

// signIns sits between minions and their shims, and keeps what the minions say.
type signIns struct {
	lab   *lab.Lab
	mu    sync.Mutex
	heard bytes.Buffer
}

// watchedMinions is AddMinions with each minion's requests passing through the result.
func watchedMinions(l *lab.Lab, ids ...string) *signIns {
	l.Helper()
	s := &signIns{lab: l}
	for _, id := range ids {
		m, port := newMinion(l, id).Join(), l.Port()
		listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		l.Check(err)
		l.Cleanup(func() { listener.Close() })
		go s.relay(listener, fmt.Sprint("127.0.0.1:", m.Port))
		l.Write(filepath.Join(m.Dir, "minion.d", "zzz.conf"), fmt.Sprintln("master_port:", port))
		m.Start()
	}
	return s
}

func (s *signIns) relay(listener net.Listener, shim string) {
	for {
		from, err := listener.Accept()
		if err != nil {
			return
		}
		to, err := net.Dial("tcp", shim)
		if err != nil {
			from.Close()
			continue
		}
		pipe := func(w net.Conn, r io.Reader) {
			_, _ = io.Copy(w, r)
			w.Close()
		}
		go pipe(from, to)
		go pipe(to, io.TeeReader(from, s))
	}
}

func (s *signIns) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.heard.Write(p)
}

// count is how many there have been. A sign-in's command is in the clear.
func (s *signIns) count() int {
	s.lab.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	n := bytes.Count(s.heard.Bytes(), []byte("\xa5_auth"))
	if n == 0 {
		s.lab.Fatalf("not even the first sign-in was seen")
	}
	return n
}
