package gateway

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/wire"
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
	}
	if p.pending == nil {
		p.pending = map[identity.Name]*bus.Sighting{}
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

func (g *gateway) announce(s *session) {
	if s.probe {
		return
	}
	g.recordPresence(s, nil)
	// Losing this only delays the report of a clone.
	_ = g.conn.Publish(bus.Joins(s.name.Fleet), bus.Encode(bus.Join{Minion: s.name.ID, Instance: s.connection().Instance}))
}

// takeJoin asks the minion's other connections whether they are alive. After a
// mere restart they are not.
func (g *gateway) takeJoin(m *nats.Msg) {
	join, err := bus.Decode[bus.Join](m.Data)
	if err != nil || identity.CheckFleet(bus.FleetOf(m.Subject)) != nil {
		return
	}
	for _, s := range g.fleet(bus.FleetOf(m.Subject)).of(join.Minion) {
		if s.info.Instance != join.Instance {
			s.mu.Lock()
			s.probed = true
			s.mu.Unlock()
			s.send(wire.Frame{Ping: &wire.Ping{Answer: true}})
		}
	}
}

func (g *gateway) takePing(s *session, ping *wire.Ping) {
	if ping.Answer {
		s.send(heartbeat)
	}
	s.mu.Lock()
	cloned := s.probed
	s.probed, s.info.Cloned = false, s.info.Cloned || cloned
	s.mu.Unlock()
	if cloned {
		err := fault.New("empty the copy's shim directory and enrol it under an id of its own; `saltgate minions` shows both addresses",
			"another live host is using the identity of %s", s.name)
		g.tally.Note("identity is cloned", err)
		s.send(wire.Frame{Notice: wire.ReasonOf(err)})
		g.recordPresence(s, nil)
	}
}
