package gateway

import (
	"container/list"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/saltgate/saltgate/gateway/internal/wspoll"
	"github.com/saltgate/saltgate/internal/base/fault"
)

const (
	// maxPending bounds the connections that have not shown a certificate.
	maxPending = 4096
	// pendingTime is how long a connection may take to do that.
	pendingTime = 15 * time.Second
	// A full listener makes room by closing one that has been pending this long. Younger
	// ones are left to finish, or a storm of honest shims would make no progress.
	slowAfter = 3 * time.Second
)

// limitedListener bounds the connections that have not authenticated, in number and in time.
type limitedListener struct {
	net.Listener
	limit  int
	plain  bool
	refuse func(error)

	mu      sync.Mutex
	pending list.List
}

type pendingConn struct {
	*wspoll.Socket
	listener *limitedListener
	since    time.Time
	timer    *time.Timer
	place    *list.Element
}

var errTooManyPending = fault.New("add gateways, or limit connections at the balancer", "too many connections have not authenticated")

func (p *limitedListener) Accept() (net.Conn, error) {
	for {
		conn, err := p.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if oldest := p.oldestIfFull(); oldest != nil {
			p.refuse(errTooManyPending)
			if time.Since(oldest.since) < slowAfter {
				p.turnAway(conn)
				continue
			}
			oldest.Close()
		}
		s := &pendingConn{Socket: wspoll.Wrap(conn), listener: p, since: time.Now()}
		p.mu.Lock()
		s.place, s.timer = p.pending.PushBack(s), time.AfterFunc(pendingTime, func() { s.Close() })
		p.mu.Unlock()
		return s, nil
	}
}

// oldestIfFull returns the oldest pending connection if there is no room for another.
func (p *limitedListener) oldestIfFull() *pendingConn {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pending.Len() < p.limit {
		return nil
	}
	oldest, _ := p.pending.Front().Value.(*pendingConn)
	return oldest
}

func (p *limitedListener) turnAway(conn net.Conn) {
	if p.plain { // an empty socket buffer takes this without waiting
		_, _ = io.WriteString(
			conn,
			"HTTP/1.1 503 Service Unavailable\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n"+errTooManyPending.Error()+"\n",
		)
	}
	conn.Close()
}

// Close also ends the pending connections, which the HTTP server forgets once upgraded.
func (p *limitedListener) Close() error {
	err := p.Listener.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	for place := p.pending.Front(); place != nil; place = place.Next() {
		if s, ok := place.Value.(*pendingConn); ok {
			s.Socket.Close()
		}
	}
	return err
}

// admit lifts the bounds.
func (s *pendingConn) admit() {
	s.listener.mu.Lock()
	defer s.listener.mu.Unlock()
	if s.place != nil {
		s.timer.Stop()
		s.listener.pending.Remove(s.place)
		s.timer, s.place = nil, nil
	}
}

func (s *pendingConn) Close() error {
	s.admit()
	if err := s.Socket.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

// webSocket is a connection that has been upgraded.
type webSocket struct {
	*wspoll.Stream
	socket *pendingConn
}

// Close waits for no answer.
func (w webSocket) Close() error {
	w.SayGoodbye()
	return w.socket.Close()
}
