package members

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

	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/presence"
)

// maxRemovals is how many members are removed before the watcher looks again.
const maxRemovals = 200

// AbsenceWatcher ends lapsed adoptions, and removes ephemeral members that have gone.
type AbsenceWatcher struct {
	members   *Registry
	isWarm    func(identity.Name) bool
	timed     store.Index[identity.Name, record.Member] // ephemeral, or on trial
	sightings sightings
}

// sightings knows when each ephemeral member was last there. It keeps that in memory and counts only what it has
// watched, so in doubt a member stays.
type sightings struct {
	presence presence.Table
	bridges  store.Index[identity.Name, time.Time] // when each last advertised
	live     atomic.Bool
	seen     map[identity.Name]time.Time // Run's own
}

// NewAbsenceWatcher must be called before the store is loaded. It spares the members of which isWarm is true.
func NewAbsenceWatcher(registry *Registry, isWarm func(identity.Name) bool) *AbsenceWatcher {
	w := &AbsenceWatcher{members: registry, isWarm: isWarm, sightings: sightings{seen: map[identity.Name]time.Time{}}}
	registry.Store.OnMember(func(_, m record.Member) {
		w.timed.Set(m.Name, m, m.State != record.Revoked && (m.Ephemeral > 0 || !m.Trial.IsZero()))
		if m.State == "" {
			w.sightings.presence.Forget(m.Name)
		}
	})
	return w
}

// Run looks every second, until ctx ends.
func (w *AbsenceWatcher) Run(ctx context.Context) {
	tasks := task.NewGroup(ctx)
	defer tasks.Stop()
	startFollowing := sync.OnceFunc(func() { tasks.Go(w.follow) }) // presence costs memory, so only if it is needed
	last := time.Now()
	var rest time.Duration
	retry.Every(ctx, time.Second, func() {
		began := time.Now()
		if began.Sub(last) < rest {
			return
		}
		timed := w.timed.All()
		w.endLapsed(ctx, timed)
		maps.DeleteFunc(timed, func(_ identity.Name, m record.Member) bool { return m.Ephemeral == 0 })
		if len(timed) > 0 {
			startFollowing()
		}
		stoodStill := time.Since(last) > bus.AdvertLife
		if stoodStill || !w.sightings.live.Load() || !w.members.Store.Conn.IsConnected() {
			clear(w.sightings.seen)
		}
		gone := slices.DeleteFunc(w.sightings.gone(timed), func(m record.Member) bool { return w.isWarm(m.Name) })
		last = time.Now()
		rest = min(30*time.Since(began), bus.AdvertLife/2) // a look at many takes its time
		for _, m := range gone[:min(len(gone), maxRemovals)] {
			w.members.Tally.NoteError(ctx, "cannot remove an ephemeral member", w.remove(ctx, m))
		}
	})
}

func (w *AbsenceWatcher) endLapsed(ctx context.Context, timed map[identity.Name]record.Member) {
	hasLapsed := func(m *record.Member) bool { return m.State == record.Active && m.Lapsed() }
	for name, m := range timed {
		if hasLapsed(&m) {
			err := w.members.Remove(ctx, name, record.Left, "its adoption was not settled in time", "the CA", hasLapsed)
			w.members.Tally.NoteError(ctx, "cannot end an adoption", err)
		}
	}
}

func (w *AbsenceWatcher) remove(ctx context.Context, gone record.Member) error {
	isSame := func(m *record.Member) bool { return m.State == record.Active && m.Enrolled.Equal(gone.Enrolled) }
	return w.members.Remove(ctx, gone.Name, record.Removed, fmt.Sprintf("it was gone for %s", gone.Ephemeral), "the CA", isSame)
}

func (w *AbsenceWatcher) follow(ctx context.Context) {
	l := &w.sightings
	_, err1 := w.members.Store.Conn.Subscribe(bus.Gateways, func(m *nats.Msg) { l.presence.Hear(m.Data) })
	_, err2 := w.members.Store.Conn.Subscribe(bus.Bridges(bus.Any), func(m *nats.Msg) {
		if a, err := bus.OpenBridgeAdvert(m.Subject, m.Data, w.members.Store.Roster.ActiveKey); err == nil {
			l.bridges.Set(identity.NewName(identity.Bridge, bus.FleetOf(m.Subject), a.Bridge.ID), time.Now(), !a.Gone)
		}
	})
	if err := errors.Join(err1, err2); err != nil {
		w.members.Tally.NoteError(ctx, "cannot watch ephemeral members", err)
		return
	}
	w.members.Store.Conn.Tail(
		ctx,
		bus.Reader{Stream: bus.PresenceStream, Filter: bus.AllPresence(bus.Any), Live: l.live.Store, Each: func(m bus.Stored) {
			name := identity.NewName(identity.Minion, bus.FleetOf(m.Subject), record.Untoken(bus.Part(m.Subject, 3)))
			if name.Check() != nil {
				return
			}
			if w.members.Store.Roster.Member(name).State == "" { // another replica may have enrolled it a moment ago
				_, _ = store.Get[record.Member](ctx, w.members.Store, record.MemberKey(name))
			}
			if w.members.Store.Roster.Member(name).State != "" {
				l.presence.Read(m)
			}
		}},
	)
}

func (l *sightings) gone(members map[identity.Name]record.Member) (gone []record.Member) {
	gateways, bridges := l.presence.Gateways(), l.bridges.All()
	minions := 0
	for name, m := range members {
		if name.Role == identity.Minion && m.State == record.Active {
			minions++
		}
	}
	// When all vanish at once, the balancer is the likelier cause.
	reachable := slices.ContainsFunc(
		gateways,
		func(g bus.GatewayAdvert) bool { return g.Ready && (g.Connections > 0 || minions <= massDeletion) },
	)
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
			l.bridges.Set(name, time.Time{}, false)
		}
	}
	return gone
}
