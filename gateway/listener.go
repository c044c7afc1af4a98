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
	// maxStrangers bounds the connections that have not shown a certificate.
	maxStrangers = 4096
	// strangerTime is how long a connection may stay one.
	strangerTime = 15 * time.Second
	// A full porch makes room by closing one that has dawdled this long. Younger
	// ones are left to finish, or a storm of honest shims would make no progress.
	dawdling = 3 * time.Second
)

// porch is a listener that bounds strangers in number and in time.
type porch struct {
	net.Listener
	limit  int
	plain  bool
	refuse func(error)

	mu        sync.Mutex
	strangers list.List
}

type stranger struct {
	*wspoll.Socket
	porch *porch
	since time.Time
	timer *time.Timer
	place *list.Element
}

var errTooManyPending = fault.New("add gateways, or limit connections at the balancer", "too many connections have not authenticated")

func (p *porch) Accept() (net.Conn, error) {
	for {
		conn, err := p.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if oldest := p.surplus(); oldest != nil {
			p.refuse(errTooManyPending)
			if time.Since(oldest.since) < dawdling {
				p.turnAway(conn)
				continue
			}
			oldest.Close()
		}
		s := &stranger{Socket: wspoll.Wrap(conn), porch: p, since: time.Now()}
		p.mu.Lock()
		s.place, s.timer = p.strangers.PushBack(s), time.AfterFunc(strangerTime, func() { s.Close() })
		p.mu.Unlock()
		return s, nil
	}
}

// surplus returns the oldest stranger if the porch is full.
func (p *porch) surplus() *stranger {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.strangers.Len() < p.limit {
		return nil
	}
	oldest, _ := p.strangers.Front().Value.(*stranger)
	return oldest
}

func (p *porch) turnAway(conn net.Conn) {
	if p.plain { // an empty socket buffer takes this without waiting
		_, _ = io.WriteString(conn, "HTTP/1.1 503 Service Unavailable\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n"+errTooManyPending.Error()+"\n")
	}
	conn.Close()
}

// Close also ends the strangers, which the HTTP server forgets once upgraded.
func (p *porch) Close() error {
	err := p.Listener.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	for place := p.strangers.Front(); place != nil; place = place.Next() {
		if s, ok := place.Value.(*stranger); ok {
			s.Socket.Close()
		}
	}
	return err
}

// admit lifts the bounds.
func (s *stranger) admit() {
	s.porch.mu.Lock()
	defer s.porch.mu.Unlock()
	if s.place != nil {
		s.timer.Stop()
		s.porch.strangers.Remove(s.place)
		s.timer, s.place = nil, nil
	}
}

func (s *stranger) Close() error {
	s.admit()
	if err := s.Socket.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}
