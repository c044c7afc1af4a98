package wspoll

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// Poller waits for all its sockets at once.
type Poller struct {
	system  *system
	serving sync.WaitGroup
	servers servers

	mu      sync.RWMutex
	sockets map[uint32]*Socket
	lastID  uint32
	closed  bool
}

// NewPoller returns one that must be run.
func NewPoller() (*Poller, error) {
	system, err := newSystem()
	return &Poller{system: system, servers: newServers(), sockets: map[uint32]*Socket{}}, err
}

// Run works until ctx ends. Then it closes the sockets, and waits for their owners.
func (p *Poller) Run(ctx context.Context) {
	p.system.wait(ctx, func(id uint32) {
		p.mu.RLock()
		defer p.mu.RUnlock()
		if s := p.sockets[id]; s != nil {
			s.kick()
		}
	})
	p.mu.Lock()
	p.closed = true
	all := slices.Collect(maps.Values(p.sockets))
	p.mu.Unlock()
	for _, s := range all {
		s.Close()
	}
	p.serving.Wait()
	p.servers.stop()
}

// Watch hands s to owner, whose Serve then runs at least once, on this goroutine.
// Nothing else may be using s.
func (p *Poller) Watch(s *Socket, owner Owner) {
	s.poller, s.owner = p, owner
	s.state.Store(serving)
	p.mu.Lock()
	p.lastID++
	for p.lastID == 0 || p.sockets[p.lastID] != nil {
		p.lastID++
	}
	if !p.closed {
		s.id, p.sockets[p.lastID] = p.lastID, s
		p.serving.Add(1)
	}
	p.mu.Unlock()
	if s.id == 0 || s.raw != nil && p.system.add(s.raw, s.id) != nil {
		s.Conn.Close()
	}
	s.serve()
}

func (p *Poller) forget(s *Socket) {
	if s.id == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.sockets, s.id)
	p.serving.Done()
}
