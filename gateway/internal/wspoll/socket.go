// Package wspoll holds many idle WebSockets at little cost: one has a goroutine only
// while it has something to read, or more to write than the kernel has room for,
// and no buffer of its own.
package wspoll

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// ErrIdle is an impatient Read's word that nothing has arrived. It passes through
// TLS and a Stream as a deadline does, and leaves them fit for use.
var ErrIdle net.Error = idleError{}

type idleError struct{}

func (idleError) Error() string   { return "nothing to read yet" }
func (idleError) Timeout() bool   { return true }
func (idleError) Temporary() bool { return true }

const (
	// maxBacklog is far above what an owner writes between two looks at Congested.
	maxBacklog = 1 << 20
	stallTime  = 40 * time.Second
)

var errStalled = errors.New("the peer takes no data")

// Owner is told when its Socket needs it.
type Owner interface {
	// Serve reads until ErrIdle and returns true, or returns false for good. It runs
	// whenever data may have come or the socket has closed, and never twice at once.
	Serve() bool
	// Drained says that the socket is no longer congested, or has failed.
	Drained(error)
}

// What Serve is doing.
const (
	unwatched int32 = iota
	parked
	serving
	serveAgain
)

// Socket is an ordinary connection until a Poller watches it. From then on its
// Write never waits, and its Read can be told not to.
type Socket struct {
	net.Conn
	// Impatient makes Read return ErrIdle rather than wait. Only Serve may set it.
	Impatient bool

	raw    syscall.RawConn // nil if the system cannot do that
	poller *Poller
	owner  Owner
	id     uint32
	state  atomic.Int32

	mu       sync.Mutex
	backlog  []byte
	flushing bool
}

// Wrap returns conn as a Socket.
func Wrap(conn net.Conn) *Socket { return &Socket{Conn: conn, raw: rawOf(conn)} }

func (s *Socket) Read(b []byte) (int, error) {
	if s.Impatient && s.raw != nil {
		return readNow(s.raw, b)
	}
	return s.Conn.Read(b)
}

func (s *Socket) Write(b []byte) (int, error) {
	if s.state.Load() == unwatched {
		return s.Conn.Write(b)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	rest := b
	if !s.flushing && s.raw != nil {
		n, err := writeNow(s.raw, b)
		rest = b[n:]
		if err != nil || len(rest) == 0 {
			return n, err
		}
	}
	if len(s.backlog)+len(rest) > maxBacklog {
		return 0, errStalled
	}
	s.backlog = append(s.backlog, rest...)
	if !s.flushing {
		s.flushing = true
		go s.flush() // ends with the backlog, or with the socket
	}
	return len(b), nil
}

// Congested reports whether written data still waits for the kernel.
func (s *Socket) Congested() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.flushing
}

func (s *Socket) flush() {
	for {
		s.mu.Lock()
		data := s.backlog
		s.backlog, s.flushing = nil, len(data) > 0
		s.mu.Unlock()
		if len(data) == 0 {
			s.owner.Drained(nil)
			return
		}
		stalled := time.AfterFunc(stallTime, func() { s.owner.Drained(errStalled) })
		_, err := s.Conn.Write(data)
		stalled.Stop()
		if err != nil {
			s.owner.Drained(err)
			return
		}
	}
}

// Close also has Serve find that out.
func (s *Socket) Close() error {
	err := s.Conn.Close()
	s.kick()
	return err
}

func (s *Socket) kick() {
	for {
		switch state := s.state.Load(); {
		case state == parked && s.state.CompareAndSwap(parked, serving):
			s.poller.servers.serve(s)
			return
		case state == unwatched, state == serveAgain, state == serving && s.state.CompareAndSwap(serving, serveAgain):
			return
		}
	}
}

func (s *Socket) serve() {
	for s.owner.Serve() {
		wasParked := s.state.CompareAndSwap(serving, parked)
		if wasParked {
			return
		}
		s.state.Store(serving)
	}
	s.Conn.Close()
	s.poller.forget(s)
}
