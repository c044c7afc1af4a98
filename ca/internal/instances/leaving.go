package instances

import (
	"context"
	"slices"
	"time"

	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// maxFinish is AWS's default for a hook. A bridge has a deadline of its own, which usually comes first.
const maxFinish = time.Hour

// bridgeOf returns the zero Member unless the instance has a bridge that is still on the roster.
func (t *Tracker) bridgeOf(i Instance) record.Member {
	for _, seat := range i.Seats {
		m := t.members.Store.Roster.Member(seat.Name)
		if seat.Name.Role == identity.Bridge && m.State == record.Active && m.Origin.Account == i.Account && m.Origin.Instance == i.ID {
			return m
		}
	}
	return record.Member{}
}

// mayFinish reports whether the autoscaler waits to end an instance whose master may still be at work.
func (t *Tracker) mayFinish(i Instance) bool {
	holdsTheEnd := func(h hook) bool { return !h.Launch && time.Since(h.Heard) < maxFinish }
	if !i.Ended || !slices.ContainsFunc(i.Hooks, holdsTheEnd) {
		return false
	}
	bridge := t.bridgeOf(i)
	return bridge.State == record.Active && t.bridges.MayRun()(bridge.Name)
}

// askToLeave goes through the roster, which nobody else can forge.
func (t *Tracker) askToLeave(ctx context.Context, i Instance) error {
	bridge := t.bridgeOf(i)
	if bridge.State != record.Active || bridge.Leaving {
		return nil
	}
	_, err := store.Update(ctx, t.members.Store, record.MemberKey(bridge.Name), func(m *record.Member) error {
		if !m.Enrolled.Equal(bridge.Enrolled) {
			return store.ErrUnchanged
		}
		m.Leaving = true
		return nil
	})
	return err
}
