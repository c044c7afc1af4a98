package ca

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/ca/internal/asg"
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

// due holds a launch until the instance has enrolled, if it is meant to.
func (s *server) due(i instance, h hook) bool {
	return !h.Launch || i.Ended || time.Since(h.Heard) > hookLife ||
		slices.ContainsFunc(i.Seats, func(seat seat) bool {
			m := s.store.roster.Member(seat.Name)
			return m.State == record.Active && m.Origin.Instance == i.ID
		}) ||
		!slices.ContainsFunc(s.policy.Load().AWS.Rules, func(r rules.AWSRule) bool { return r.Fits(i.Account, i.Group) })
}

// completeHooks rests each one that fails, so that it holds up no other.
func (s *server) completeHooks(ctx context.Context, q *asg.Queue) {
	var failed index[string, time.Time] // by instance
	retry.Every(ctx, time.Second/2, func() {
		var round errgroup.Group
		round.SetLimit(4)
		resting := failed.copy()
		for key, when := range resting {
			failed.set(key, when, time.Since(when) < hookRest)
		}
		for key, i := range s.hooked.copy() {
			for _, h := range i.Hooks {
				if h.Queue != q.URL || !resting[key].IsZero() || ctx.Err() != nil || !s.due(i, h) {
					continue
				}
				round.Go(func() error {
					err := s.completeHook(ctx, q, i, h)
					failed.set(key, time.Now(), err != nil)
					return err
				})
			}
		}
		s.note(ctx, "cannot complete a lifecycle hook", round.Wait())
	})
}

func (s *server) completeHook(ctx context.Context, q *asg.Queue, i instance, h hook) error {
	if err := s.clearSeats(ctx, i); err != nil {
		return err
	}
	if time.Since(h.Heard) < hookLife && (!h.Launch || !i.Ended) {
		if err := q.Complete(ctx, asg.Notice{Group: i.Group, Instance: i.ID, Hook: h.Name, Token: h.Token}); err != nil {
			return err
		}
	}
	_, err := update(ctx, s.store, instanceKey(i.Account, i.ID), func(i *instance) error {
		i.Hooks = slices.DeleteFunc(i.Hooks, h.same)
		return nil
	})
	return err
}
