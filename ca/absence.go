package ca

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/presence"
)

// lookout knows when each ephemeral member was last there. It keeps that in
// memory and counts only what it has watched, so in doubt a member stays.
type lookout struct {
	presence presence.Table
	bridges  index[identity.Name, time.Time] // when each last advertised
	live     atomic.Bool
	seen     map[identity.Name]time.Time // owned by removeAbsent
}

// removeAbsent ends lapsed adoptions, and ephemeral members that have gone.
func (s *server) removeAbsent(ctx context.Context) {
	var tail sync.WaitGroup
	defer tail.Wait()
	l := &lookout{seen: map[identity.Name]time.Time{}}
	watch := sync.OnceFunc(func() { tail.Go(func() { s.watch(ctx, l) }) })
	last, rest := time.Now(), time.Duration(0)
	retry.Every(ctx, time.Second, func() {
		began := time.Now()
		if began.Sub(last) < rest {
			return
		}
		timed := s.timed.copy()
		for name, m := range timed {
			if m.State == record.Active && m.Lapsed() {
				s.note(ctx, "cannot end an adoption", s.remove(ctx, name, record.Left, "its adoption was not settled in time", "the CA",
					func(m *record.Member) bool { return m.State == record.Active && m.Lapsed() }))
			}
		}
		if maps.DeleteFunc(timed, func(_ identity.Name, m record.Member) bool { return m.Ephemeral == 0 }); len(timed) > 0 {
			watch()
		}
		if !l.live.Load() || !s.conn.IsConnected() || time.Since(last) > bus.AdvertLife { // or this process stood still
			clear(l.seen)
		}
		gone := slices.DeleteFunc(l.gone(timed), func(m record.Member) bool { return s.warm(m.Name) })
		last, rest = time.Now(), min(30*time.Since(began), bus.AdvertLife/2) // a look at many takes its time
		for _, old := range gone[:min(len(gone), 200)] {                     // and then it looks again
			s.note(ctx, "cannot remove an ephemeral member", s.remove(ctx, old.Name, record.Removed, fmt.Sprintf("it was gone for %s", old.Ephemeral), "the CA",
				func(m *record.Member) bool { return m.State == record.Active && m.Enrolled.Equal(old.Enrolled) }))
		}
	})
}

func (s *server) watch(ctx context.Context, l *lookout) {
	_, err1 := s.conn.Subscribe(bus.Gateways, func(m *nats.Msg) { l.presence.Hear(m.Data) })
	_, err2 := s.conn.Subscribe(bus.Bridges(bus.Any), func(m *nats.Msg) {
		if a, err := bus.OpenBridgeAdvert(m.Subject, m.Data, s.store.roster.ActiveKey); err == nil {
			l.bridges.set(identity.NewName(identity.Bridge, bus.FleetOf(m.Subject), a.Bridge.ID), time.Now(), !a.Gone)
		}
	})
	if err := errors.Join(err1, err2); err != nil {
		s.note(ctx, "cannot watch ephemeral members", err)
		return
	}
	s.conn.Tail(ctx, bus.Reader{Stream: bus.PresenceStream, Filter: bus.AllPresence(bus.Any), Live: l.live.Store, Each: func(m bus.Stored) {
		name := identity.NewName(identity.Minion, bus.FleetOf(m.Subject), record.Untoken(bus.Part(m.Subject, 3)))
		if name.Check() != nil {
			return
		}
		if s.store.roster.Member(name).State == "" { // another replica may have enrolled it a moment ago
			_, _ = get[record.Member](ctx, s.store, record.MemberKey(name))
		}
		if s.store.roster.Member(name).State != "" {
			l.presence.Read(m)
		}
	}})
}

func (l *lookout) gone(members map[identity.Name]record.Member) (gone []record.Member) {
	gateways, bridges := l.presence.Gateways(), l.bridges.copy()
	minions := 0
	for name, m := range members {
		if name.Role == identity.Minion && m.State == record.Active {
			minions++
		}
	}
	// When all vanish at once, the balancer is the likelier cause.
	reachable := slices.ContainsFunc(gateways, func(g bus.GatewayAdvert) bool { return g.Ready && (g.Connections > 0 || minions <= massDeletion) })
	maps.DeleteFunc(l.seen, func(name identity.Name, _ time.Time) bool { return members[name].State != record.Active })
	for name, m := range members {
		there := l.seen[name].Before(m.Changed)
		switch name.Role {
		case identity.Minion:
			there = there || !reachable || l.presence.Of(name).Connected
		case identity.Gateway:
			there = there || slices.ContainsFunc(gateways, func(g bus.GatewayAdvert) bool { return g.ID == name.ID })
		case identity.Bridge:
			there = there || time.Since(bridges[name]) < bus.AdvertLife
		default:
			there, l.seen[name] = false, m.Enrolled
		}
		if there {
			l.seen[name] = time.Now()
		} else if m.State == record.Active && time.Since(l.seen[name]) > m.Ephemeral {
			gone = append(gone, m)
			l.bridges.set(name, time.Time{}, false)
		}
	}
	return gone
}
