package gateway

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// maxSightingWrites keeps up with a roll even where NATS is a region away.
const maxSightingWrites = 128

// sightings holds the newest unwritten sighting of each minion, so a storm of
// connections never waits for NATS.
type sightings struct {
	changed wake.Signal

	mu      sync.Mutex
	pending map[identity.Name]*bus.Sighting
}

func (p *sightings) waiting() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.pending) > 0
}

func (s *session) connection() bus.Connection {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.info
}

// recordPresence records the connections of s's minion. If left is set, s has ended for
// that reason, and is removed.
func (g *gateway) recordPresence(s *session, left error) {
	if s.probe {
		return
	}
	p := &g.sighted
	p.mu.Lock()
	defer p.changed.Fire()
	defer p.mu.Unlock()
	if left != nil {
		s.fleet.remove(s)
	}
	sighting := &bus.Sighting{Boot: g.boot}
	for _, live := range s.fleet.of(s.name.ID) {
		sighting.Connections = append(sighting.Connections, live.connection())
	}
	if len(sighting.Connections) == 0 {
		if left == nil {
			return
		}
		sighting.Connections, sighting.Left, sighting.Why = []bus.Connection{s.connection()}, time.Now(), left.Error()
		sighting.Cause = fault.CauseOf(left)
	}
	p.pending[s.name] = sighting
}

func (g *gateway) writeSightings() {
	p := &g.sighted
	for range p.changed.Whenever(g.life, p.waiting) {
		p.mu.Lock()
		names := slices.Collect(maps.Keys(p.pending))
		p.mu.Unlock()
		writes, ctx := errgroup.WithContext(g.life)
		writes.SetLimit(maxSightingWrites)
		for _, name := range names {
			if ctx.Err() == nil {
				writes.Go(func() error { return g.writeSighting(ctx, name) })
			}
		}
		if err := writes.Wait(); err != nil {
			retry.Sleep(g.life, time.Second)
			g.tally.NoteError(g.life, "cannot store presence yet", err)
		}
	}
}

func (g *gateway) writeSighting(ctx context.Context, name identity.Name) error {
	p := &g.sighted
	p.mu.Lock()
	sighting := p.pending[name]
	p.mu.Unlock()
	err := g.conn.Store(ctx, bus.Presence(name.Fleet, name.ID, g.Identity.Current().Name.ID), bus.Encode(sighting))
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil && p.pending[name] == sighting {
		delete(p.pending, name)
	}
	return err
}

// recordRefusal notes that a suspended minion is still there, so that the masters can list it as pending.
func (g *gateway) recordRefusal(name identity.Name, address string, why error) {
	now := time.Now()
	g.sighted.mu.Lock()
	defer g.sighted.changed.Fire()
	defer g.sighted.mu.Unlock()
	g.sighted.pending[name] = &bus.Sighting{
		Boot: g.boot, Connections: []bus.Connection{{Address: address, Since: now}}, Left: now, Why: why.Error(), Refused: true,
	}
}
