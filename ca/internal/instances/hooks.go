package instances

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/ca/internal/asg"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/ca/rules"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

const (
	maxHooks = 8
	hookRest = 10 * time.Second
	hookLife = 48 * time.Hour // AWS's own limit
)

// hook is a lifecycle action that waits for Saltgate.
type hook struct {
	Queue  string    `msgpack:"queue"`
	Name   string    `msgpack:"name"`
	Token  string    `msgpack:"token"` // of no use without the IAM permission
	Launch bool      `msgpack:"launch,omitempty"`
	Heard  time.Time `msgpack:"heard"`
}

func (h hook) same(o hook) bool { return h.Name == o.Name && h.Token == o.Token }

// completeHooks rests each one that fails, so that it holds up no other.
func (t *Tracker) completeHooks(ctx context.Context, q *asg.Queue) {
	var failed store.Index[string, time.Time] // by instance
	retry.Every(ctx, time.Second/2, func() {
		var round errgroup.Group
		round.SetLimit(4)
		resting := failed.All()
		for key, when := range resting {
			failed.Set(key, when, time.Since(when) < hookRest)
		}
		for key, i := range t.hooked.All() {
			for _, h := range i.Hooks {
				if h.Queue != q.URL || !resting[key].IsZero() || ctx.Err() != nil || !t.isDue(i, h) {
					continue
				}
				round.Go(func() error {
					err := t.completeHook(ctx, q, i, h)
					failed.Set(key, time.Now(), err != nil)
					return err
				})
			}
		}
		t.members.Tally.NoteError(ctx, "cannot complete a lifecycle hook", round.Wait())
	})
}

func (t *Tracker) completeHook(ctx context.Context, q *asg.Queue, i Instance, h hook) error {
	if t.mayFinish(i) {
		return t.askToLeave(ctx, i)
	}
	if err := t.clearSeats(ctx, i); err != nil {
		return err
	}
	if time.Since(h.Heard) < hookLife && (!h.Launch || !i.Ended) {
		if err := q.Complete(ctx, asg.Notice{Group: i.Group, Instance: i.ID, Hook: h.Name, Token: h.Token}); err != nil {
			return err
		}
	}
	_, err := store.Update(ctx, t.members.Store, Key(i.Account, i.ID), func(i *Instance) error {
		i.Hooks = slices.DeleteFunc(i.Hooks, h.same)
		return nil
	})
	return err
}

// isDue holds a launch until the instance has enrolled, if it is meant to.
func (t *Tracker) isDue(i Instance, h hook) bool {
	if !h.Launch || i.Ended || time.Since(h.Heard) > hookLife {
		return true
	}
	hasEnrolled := func(seat Seat) bool {
		m := t.members.Store.Roster.Member(seat.Name)
		return m.State == record.Active && m.Origin.Instance == i.ID
	}
	admits := func(rule rules.AWSRule) bool { return rule.Fits(i.Account, i.Group) }
	return slices.ContainsFunc(i.Seats, hasEnrolled) || !slices.ContainsFunc(t.members.Policy.Current().AWS.Rules, admits)
}
