package local

import (
	"net"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/salt"
)

// redialTime covers a daemon's next dial of the job port, and its settling there.
const redialTime = 3 * time.Second

// outage makes the shim look like a master that is down. Salt's status.master asks only whether the minion has a
// connection to the job port, and health checks rely on that.
type outage struct {
	since      atomic.Pointer[time.Time] // nil while there is none
	turnedAway atomic.Pointer[time.Time] // when a daemon last was
}

// SetOutage keeps the daemon off the job port, or lets it back. Requests are served either way, so returns are still stored.
func (s *Server) SetOutage(isOut bool) {
	if !isOut {
		s.outage.since.Store(nil)
		return
	}
	s.outage.since.CompareAndSwap(nil, new(time.Now()))
	if s.Present() {
		s.outage.turnedAway.Store(new(time.Now()))
		s.subscribers.hangUp()
	}
}

// OutageSince is zero while there is none.
func (s *Server) OutageSince() time.Time {
	if since := s.outage.since.Load(); since != nil {
		return *since
	}
	return time.Time{}
}

// turnAway resets a connection to the job port. The port stays open, so that no other program can take it.
func (s *Server) turnAway(conn net.Conn) {
	s.outage.turnedAway.Store(new(time.Now()))
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // or it is closed in the usual way
	}
}

// Runs reports whether a daemon listens for jobs and is not known to be hung, or would but for an outage.
func (s *Server) Runs() bool {
	last := s.outage.turnedAway.Load()
	return s.Present() && !s.isHung() || last != nil && time.Since(*last) < redialTime
}

// answerPing is for status.ping_master. It gives no answer during an outage.
func (s *Server) answerPing(load salt.Value) []byte {
	if !s.OutageSince().IsZero() {
		return nil
	}
	return load
}
