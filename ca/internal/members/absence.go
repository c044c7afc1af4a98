package members

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/presence"
)

// AbsenceWatcher ends lapsed adoptions, and removes ephemeral members that have gone.
type AbsenceWatcher struct {
	members   *Registry
	watch     Watch
	isWarm    func(identity.Name) bool
	onTrial   store.Index[identity.Name, record.Member]
	ephemeral store.Index[identity.Name, struct{}] // and active
	sightings sightings
	searching store.Index[string, struct{}] // the fleets whose bridges are being asked
}

// sightings knows when each ephemeral member was last there. It keeps that in memory and counts only what it has
// watched, so in doubt a member stays.
type sightings struct {
	presence *presence.Table
	parts    PartWatch
	heard    store.Index[identity.Name, time.Time] // by a bridge, of minions that seemed gone
	seen     map[identity.Name]time.Time           // of those that are away; Run's own
}

// Watch is what an AbsenceWatcher needs of an admin.Watch.
type Watch interface {
	Presence() *presence.Table
	HasPresence(fleet string) bool
}

// NewAbsenceWatcher must be called before the store is loaded. It spares the members of which isWarm is true.
func NewAbsenceWatcher(registry *Registry, watch Watch, isWarm func(identity.Name) bool) *AbsenceWatcher {
	w := &AbsenceWatcher{members: registry, watch: watch, isWarm: isWarm}
	w.sightings.presence, w.sightings.seen = watch.Presence(), map[identity.Name]time.Time{}
	registry.Store.OnMember(func(_, m record.Member) {
		w.onTrial.Set(m.Name, m, m.State == record.Active && !m.Trial.IsZero())
		w.ephemeral.Set(m.Name, struct{}{}, m.State == record.Active && m.Ephemeral > 0)
	})
	return w
}

// Run looks every second, until ctx ends.
func (w *AbsenceWatcher) Run(ctx context.Context) {
	tasks := task.NewGroup(ctx)
	defer tasks.Stop()
	startListening := sync.OnceFunc(func() { tasks.Go(w.listen) })
	last := time.Now()
	var rest time.Duration
	retry.Every(ctx, time.Second, func() {
		began := time.Now()
		if began.Sub(last) < rest {
			return
		}
		w.endLapsed(ctx)
		ephemeral := w.watched()
		if len(ephemeral) > 0 {
			startListening()
		}
		stoodStill := time.Since(last) > bus.AdvertLife
		if stoodStill || !w.members.Store.Conn.IsConnected() {
			clear(w.sightings.seen)
		}
		gone := w.sightings.gone(ephemeral, w.members.Store.Roster.Member, w.watch.HasPresence)
		gone = slices.DeleteFunc(gone, func(m record.Member) bool { return w.isWarm(m.Name) })
		last = time.Now()
		rest = min(30*time.Since(began), bus.AdvertLife/2) // a look at many takes its time
		w.removeAll(ctx, gone, tasks)
	})
}

// removeAll has each fleet's minions searched for first, which takes some seconds.
func (w *AbsenceWatcher) removeAll(ctx context.Context, gone []record.Member, tasks *task.Group) {
	minions := map[string][]record.Member{}
	for _, m := range gone {
		if m.Name.Role == identity.Minion {
			minions[m.Name.Fleet] = append(minions[m.Name.Fleet], m)
		} else {
			w.remove(ctx, m)
		}
	}
	for _, fleet := range w.searching.Keys() {
		delete(minions, fleet)
	}
	for fleet, missing := range minions {
		w.searching.Set(fleet, struct{}{}, true)
		tasks.Go(func(ctx context.Context) {
			defer w.searching.Set(fleet, struct{}{}, false)
			w.removeIfUnheard(ctx, fleet, missing[:min(len(missing), bus.MaxSearched)])
		})
	}
}

// removeIfUnheard does not go by the gateways' word alone, as any of them can make that up.
func (w *AbsenceWatcher) removeIfUnheard(ctx context.Context, fleet string, missing []record.Member) {
	heard, err := search(ctx, w.members.Store, fleet, missing, w.sightings.parts.MayRun())
	if err != nil {
		w.members.Tally.NoteError(ctx, "ephemeral hosts that seem gone are kept", err, "fleet", fleet)
		return
	}
	for _, m := range missing {
		if when := heard[m.Name.ID]; time.Since(when) < m.Ephemeral || time.Since(when) < 2*bus.SearchTime {
			w.sightings.heard.Set(m.Name, when, true)
		} else if !w.sightings.presence.Of(m.Name).Connected {
			w.remove(ctx, m)
		}
	}
}

// watched leaves out the members of a suspended fleet, which cannot be there.
func (w *AbsenceWatcher) watched() []identity.Name {
	members, isHalted := w.members.Store.Roster, map[string]bool{}
	for _, fleet := range members.Fleets() {
		isHalted[fleet] = members.CheckFleet(fleet) != nil
	}
	return slices.DeleteFunc(w.ephemeral.Keys(), func(name identity.Name) bool { return isHalted[name.Fleet] })
}

func (w *AbsenceWatcher) endLapsed(ctx context.Context) {
	hasLapsed := func(m *record.Member) bool { return m.State == record.Active && m.Lapsed() }
	for name, m := range w.onTrial.All() {
		if hasLapsed(&m) {
			err := w.members.Remove(ctx, name, record.Left, "its adoption was not settled in time", "the CA", hasLapsed)
			w.members.Tally.NoteError(ctx, "cannot end an adoption", err)
		}
	}
}

func (w *AbsenceWatcher) remove(ctx context.Context, gone record.Member) {
	isSame := func(m *record.Member) bool { return m.State == record.Active && m.Enrolled.Equal(gone.Enrolled) }
	err := w.members.Remove(ctx, gone.Name, record.Removed, fmt.Sprintf("it was gone for %s", gone.Ephemeral), "the CA", isSame)
	w.members.Tally.NoteError(ctx, "cannot remove an ephemeral member", err)
}

// listen takes in adverts until ctx ends.
func (w *AbsenceWatcher) listen(ctx context.Context) {
	stop, err := w.sightings.parts.Follow(w.members.Store)
	defer stop()
	w.members.Tally.NoteError(ctx, "cannot watch ephemeral members", err)
	<-ctx.Done()
}

// gone takes the active ephemeral members, and forgets all others.
func (l *sightings) gone(
	names []identity.Name, memberOf func(identity.Name) record.Member, isWatched func(fleet string) bool,
) (gone []record.Member) {
	gateways, mayRun := l.presence.Gateways(), l.parts.MayRun()
	for name, when := range l.heard.All() {
		l.heard.Set(name, when, false)
		if seen, isAway := l.seen[name]; isAway && when.After(seen) {
			l.seen[name] = when
		}
	}
	minions := 0
	for _, name := range names {
		if name.Role == identity.Minion {
			minions++
		}
	}
	// When all vanish at once, the balancer is the likelier cause.
	reachable := slices.ContainsFunc(
		gateways,
		func(g bus.GatewayAdvert) bool { return g.Ready && (g.Connections > 0 || minions <= massDeletion) },
	)
	isThere := func(name identity.Name) bool {
		switch name.Role {
		case identity.Minion:
			return !reachable || !isWatched(name.Fleet) || l.presence.Of(name).Connected
		case identity.Gateway, identity.Bridge:
			return mayRun(name)
		}
		return false
	}
	before := l.seen
	l.seen = map[identity.Name]time.Time{}
	for _, name := range names {
		if isThere(name) {
			continue
		}
		m := memberOf(name)
		seen, wasAway := before[name]
		if !wasAway || seen.Before(m.Changed) {
			seen = time.Now()
		}
		if !slices.Contains([]identity.Role{identity.Minion, identity.Gateway, identity.Bridge}, name.Role) { // it never connects
			seen = m.Enrolled
		}
		l.seen[name] = seen
		if m.State == record.Active && m.Ephemeral > 0 && time.Since(seen) > m.Ephemeral { // it may have just changed
			gone = append(gone, m)
		}
	}
	return gone
}
