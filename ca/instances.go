package ca

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/ca/awsid"
	"github.com/saltgate/saltgate/ca/internal/asg"
	"github.com/saltgate/saltgate/ca/rules"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

const (
	instancePrefix = "ca.instance."
	queueReaders   = 3
)

// instance is all that is known of one EC2 instance. Notices only ever add to it,
// so their order and their number do not matter.
type instance struct {
	Account string `msgpack:"account"`
	ID      string `msgpack:"id"`
	Group   string `msgpack:"group,omitempty"` // set once it is known to be launched
	Warm    bool   `msgpack:"warm,omitempty"`
	Ended   bool   `msgpack:"ended,omitempty"`
	Seats   []seat `msgpack:"seats,omitempty"`
	Hooks   []hook `msgpack:"hooks,omitempty"`
}

// seat is the one key that an instance's document admits in a role.
type seat struct {
	Name  identity.Name  `msgpack:"name"`
	Key   seal.PublicKey `msgpack:"key"`
	Taken time.Time      `msgpack:"taken"`
}

func instanceKey(account, id string) string { return instancePrefix + account + "." + id }

// seat takes the role's seat for want. If want has it, it keeps the name that it got.
func (i *instance) seat(d awsid.Document, want *seat) error {
	at := slices.IndexFunc(i.Seats, func(s seat) bool { return s.Name.Role == want.Name.Role })
	switch {
	case i.Ended:
		return errEnded(d)
	case at < 0:
		i.Account, i.ID, i.Seats = d.Account, d.Instance, append(i.Seats, *want)
		return nil
	case !i.Seats[at].Key.Equal(want.Key):
		return refuse("if it has lost its directory, replace the instance or use a token; if not, another host has its document",
			"the instance %s has enrolled already, with another key", d.Instance)
	}
	*want = i.Seats[at]
	return errUnchanged
}

func (i *instance) hear(queue string, n asg.Notice) error {
	before := *i
	i.Account, i.ID, i.Group = n.Account, n.Instance, n.Group
	i.Warm, i.Ended = i.Warm || n.Warm, i.Ended || n.Change == asg.Ended
	h := hook{Queue: queue, Name: n.Hook, Token: n.Token, Launch: n.Change == asg.Launched, Heard: time.Now()}
	if n.Hook != "" && !slices.ContainsFunc(i.Hooks, h.same) {
		i.Hooks = append(i.Hooks[max(0, len(i.Hooks)+1-maxHooks):], h)
		return nil
	}
	if i.Group == before.Group && i.Warm == before.Warm && i.Ended == before.Ended {
		return errUnchanged
	}
	return nil
}

func (s *server) followQueue(ctx context.Context, config rules.Queue, sts string) {
	var q *asg.Queue
	if s.insist(ctx, "cannot open the queue", func() (err error) { q, err = asg.Open(ctx, config, sts, s.tally); return err }) != nil {
		return
	}
	var readers sync.WaitGroup
	defer readers.Wait()
	for range queueReaders {
		readers.Go(func() {
			q.Read(ctx, func(ctx context.Context, n asg.Notice) error {
				i, err := update(ctx, s.store, instanceKey(n.Account, n.Instance), func(i *instance) error { return i.hear(q.URL, n) })
				if err != nil {
					return err
				}
				return s.clearSeats(ctx, i)
			})
		})
	}
	s.completeHooks(ctx, q)
}

// clearSeats removes whatever an instance that has ended enrolled as.
func (s *server) clearSeats(ctx context.Context, i instance) (err error) {
	if !i.Ended {
		return nil
	}
	for _, seat := range i.Seats {
		err = errors.Join(err, s.remove(ctx, seat.Name, record.Removed, "its instance was terminated", "the queue", func(m *record.Member) bool {
			if m.Origin.Account == i.Account && m.Origin.Instance == i.ID {
				return m.State != record.Revoked
			}
			if m.State != "" && m.Exit == "" || m.Enrolled.After(seat.Taken) { // another host has the id, or has had it since
				return false
			}
			// Its enrolment may be under way at another replica, and must find the key barred.
			barred := m.Key.Equal(seat.Key)
			m.Name, m.Key, m.State = seat.Name, seat.Key, ""
			return !barred
		}))
	}
	return err
}

// warm reports whether name's instance may have lain stopped in a warm pool.
func (s *server) warm(name identity.Name) bool {
	origin := s.store.roster.Member(name).Origin
	return cached[instance](s.store, instanceKey(origin.Account, origin.Instance)).Warm
}
