package delivery

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/base/retry"
)

type line int32

const (
	sound    line = iota
	slow          // half a megabyte a second
	crawling      // an eighth of that
	cut           // connections are closed
	silent        // connections stay open, and carry nothing
)

// relay is a stretch of network that a test can damage.
type relay struct {
	state   atomic.Int32
	carried atomic.Int64

	mu    sync.Mutex
	conns []net.Conn
}

func startRelay(l *lab.Lab, from, to string) *relay {
	l.Helper()
	r := &relay{}
	ctx, stop := context.WithCancel(context.Background())
	listener, err := net.Listen("tcp", from)
	l.Check(err)
	var workers sync.WaitGroup
	workers.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := net.DialTimeout("tcp", to, lab.Patience)
			if err != nil || !r.admit(near, far) {
				near.Close()
				continue
			}
			workers.Go(func() { r.carry(ctx, near, far) })
			workers.Go(func() { r.carry(ctx, far, near) })
		}
	})
	l.Cleanup(func() {
		stop()
		listener.Close()
		r.set(cut)
		workers.Wait()
	})
	return r
}

func (r *relay) is(state line) bool { return line(r.state.Load()) == state }

func (r *relay) admit(near, far net.Conn) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.is(cut) {
		far.Close()
		return false
	}
	r.conns = append(r.conns, near, far)
	return true
}

func (r *relay) set(state line) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state.Store(int32(state))
	if state == cut {
		for _, conn := range r.conns {
			conn.Close()
		}
		r.conns = nil
	}
}

func (r *relay) carry(ctx context.Context, from, to net.Conn) {
	defer to.Close()
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		for r.is(silent) && retry.Sleep(ctx, 50*time.Millisecond) {
		}
		if r.is(slow) {
			retry.Sleep(ctx, time.Duration(n)*2*time.Microsecond)
		}
		if r.is(crawling) {
			retry.Sleep(ctx, time.Duration(n)*16*time.Microsecond)
		}
		r.carried.Add(int64(n))
		if _, failed := to.Write(buffer[:n]); err != nil || failed != nil {
			return
		}
	}
}
