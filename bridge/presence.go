package bridge

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/keydir"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	// lostAfter outlasts a move to another gateway, so that causes no event.
	lostAfter    = 10 * time.Second
	longestWave  = 2 * time.Minute
	maxStrangers = 10_000
	presentEvery = time.Minute // as a stock master's loop_interval
)

// reportPresence fires the presence events that the master cannot, since it
// sees no minion's connection.
func (b *bridge) reportPresence(ctx context.Context) {
	var live atomic.Bool
	b.workers.Go(func() {
		var unknown strangers
		isKnown := func(id string) bool { return b.roster.Member(b.minion(id)).State != "" }
		read := func(m bus.Stored) {
			id := record.Untoken(bus.Part(m.Subject, 3))
			b.presence.Read(m)
			if !isKnown(id) {
				if evicted, ok := unknown.add(id); ok && !isKnown(evicted) {
					b.presence.Forget(b.minion(evicted))
				}
			}
			b.stirred.Store(true)
		}
		if b.health.changed.Until(ctx, b.health.rosterRead) == nil {
			b.conn.Tail(ctx, bus.Reader{Stream: bus.PresenceStream, Filter: bus.AllPresence(b.name.Fleet), Each: read, Live: live.Store})
		}
	})
	var a attendance
	var told map[string]bool
	var reported time.Time
	var rolls rollWriter
	defer func() { rolls.expire(b.master.Config().CacheDir) }()
	retry.Every(ctx, time.Second, func() {
		if !live.Load() || !b.conn.IsConnected() { // nobody is lost for the bridge being blind
			for _, w := range a.left {
				w.began, w.moved = time.Now(), time.Now()
			}
			return
		}
		if b.attend(&a); !b.health.state().up {
			return
		}
		b.note("cannot tell the manage runner who is present", rolls.write(b.master.Config().CacheDir, a.roll))
		if a.changed = a.changed && !maps.Equal(told, a.present); !a.changed && time.Since(reported) < presentEvery {
			return
		}
		_, err := b.master.Own(ctx, "_minion_event", salt.Field{Key: "events", Value: presenceEvents(told, a.present)})
		if err == nil {
			told, reported, a.changed = a.present, time.Now(), false
		} else if !errors.Is(err, keydir.ErrNoMinion) {
			b.note("presence event not fired", err)
		}
	})
}

// strangers lists the latest ids that were sighted and not on the roster. A sighting may come just ahead of its
// minion's entry, or be made up.
type strangers struct {
	order []string
	has   map[string]bool
}

// add returns the id that has to make room, if one does.
func (s *strangers) add(id string) (evicted string, ok bool) {
	if s.has[id] {
		return "", false
	}
	if s.has == nil {
		s.has = map[string]bool{}
	}
	s.has[id], s.order = true, append(s.order, id)
	if len(s.order) <= maxStrangers {
		return "", false
	}
	evicted, s.order = s.order[0], s.order[1:]
	delete(s.has, evicted)
	return evicted, true
}

// attendance is who is there, and who has only just left.
type attendance struct {
	roll     *roll
	gateways []string // the processes that were alive at that roll
	left     map[string]*wave
	present  map[string]bool // both; replaced, never changed
	changed  bool
}

// wave is the minions that left together, as when their gateway dies. None of them is
// lost while others are still coming back.
type wave struct{ began, moved time.Time }

func (w *wave) over() bool {
	return time.Since(w.moved) > lostAfter || time.Since(w.began) > longestWave
}

// attend goes through the roster only if something has happened.
func (b *bridge) attend(a *attendance) {
	var gateways []string
	for _, g := range b.presence.Gateways() {
		gateways = append(gateways, g.Boot)
	}
	waited := len(a.left)
	maps.DeleteFunc(a.left, func(_ string, w *wave) bool { return w.over() })
	if !b.stirred.Swap(false) && a.roll != nil && slices.Equal(gateways, a.gateways) && len(a.left) == waited {
		return
	}
	now, left, newest := b.callRoll(), map[string]*wave{}, &wave{time.Now(), time.Now()}
	present := make(map[string]bool, len(now.Present))
	for id := range now.Present {
		present[id] = true
	}
	maps.Copy(left, a.left)
	for id := range cmp.Or(a.roll, now).Present {
		if !present[id] {
			left[id] = newest
		}
	}
	for id, w := range left {
		if present[id] {
			w.moved = newest.began
			delete(left, id)
		}
		present[id] = true
	}
	*a = attendance{now, gateways, left, present, true}
}

// callRoll counts a minion as present if its shim is connected and its daemon runs.
func (b *bridge) callRoll() *roll {
	r := &roll{statedir.Current, map[string]string{}, []string{}}
	for _, id := range b.activeMinions() {
		if p := b.presence.Of(b.roster.Speaker(b.minion(id)).Name); p.Connected && !p.MinionDown {
			r.Present[id] = p.Address
		} else {
			r.Absent = append(r.Absent, id)
		}
	}
	return r
}

func presenceEvents(before, now map[string]bool) salt.Value {
	list := func(of, less map[string]bool) salt.Value {
		var ids []salt.Value
		for _, id := range slices.Sorted(maps.Keys(of)) {
			if !less[id] {
				ids = append(ids, salt.Str(id))
			}
		}
		return salt.List(ids...)
	}
	present := event("salt/presence/present", salt.Field{Key: "present", Value: list(now, nil)})
	if maps.Equal(before, now) {
		return salt.List(present)
	}
	return salt.List(event("salt/presence/change", salt.Field{Key: "new", Value: list(now, before)}, salt.Field{Key: "lost", Value: list(before, now)}), present)
}
