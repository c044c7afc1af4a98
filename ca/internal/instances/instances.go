// Package instances follows EC2 Auto Scaling: which instances were launched, and which have ended. It removes the
// members that those enrolled as, and completes their lifecycle hooks.
//
// A Tracker's Follow runs for as long as one reading of the admission file holds.
package instances

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/saltgate/saltgate/ca/awsid"
	"github.com/saltgate/saltgate/ca/internal/asg"
	"github.com/saltgate/saltgate/ca/internal/members"
	"github.com/saltgate/saltgate/ca/internal/policy"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/ca/rules"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

// Tracker is safe for concurrent use.
type Tracker struct {
	members *members.Registry
	hooked  store.Index[string, Instance]   // those with a hook that waits, by record key
	queues  store.Index[string, *asg.Queue] // that are being followed, by URL
	bridges members.PartWatch
}

// NewTracker must be called before the store is loaded.
func NewTracker(registry *members.Registry) *Tracker {
	t := &Tracker{members: registry}
	registry.Store.OnRecord(func(key string, data []byte) {
		if strings.HasPrefix(key, instancePrefix) {
			i := record.Unverified[Instance](data)
			t.hooked.Set(key, i, len(i.Hooks) > 0)
		}
	})
	return t
}

// Follow works off the queues that p names, until ctx ends.
func (t *Tracker) Follow(ctx context.Context, p *policy.Policy) {
	if len(p.AWS.Queues) == 0 {
		return
	}
	stop, err := t.bridges.Follow(t.members.Store)
	if err != nil {
		t.members.Tally.NoteError(ctx, "cannot watch the bridges", err)
		return
	}
	defer stop()
	var queues sync.WaitGroup
	for _, config := range p.AWS.Queues {
		queues.Go(func() { t.followQueue(ctx, config, p.AWS.STSEndpoint) })
	}
	queues.Wait()
}

func (t *Tracker) followQueue(ctx context.Context, config rules.Queue, sts string) {
	var q *asg.Queue
	err := retry.Backoff{Min: 250 * time.Millisecond, Max: 2 * time.Second}.Do(ctx, func() (err error) {
		q, err = asg.Open(ctx, config, sts, t.members.Tally)
		t.members.Tally.NoteError(ctx, "cannot open the queue", err)
		return err
	})
	if err != nil {
		return
	}
	t.queues.Set(q.URL, q, true)
	defer t.queues.Set(q.URL, nil, false)
	var workers sync.WaitGroup
	for range queueReaders {
		workers.Go(func() { q.Read(ctx, func(ctx context.Context, n asg.Notice) error { return t.take(ctx, q, n) }) })
	}
	workers.Go(func() { t.compareWithGroups(ctx, q) })
	t.completeHooks(ctx, q)
	workers.Wait()
}

func (t *Tracker) take(ctx context.Context, q *asg.Queue, n asg.Notice) error {
	i, err := store.Update(ctx, t.members.Store, Key(n.Account, n.Instance), func(i *Instance) error { return i.hear(q.URL, n) })
	if err != nil {
		return err
	}
	if t.mayFinish(i) { // completeHooks removes its bridge once that has finished
		return nil
	}
	return t.clearSeats(ctx, i)
}

const (
	instancePrefix = "ca.instance."
	queueReaders   = 3
)

// Instance is all that is known of one EC2 instance. Notices only ever add to it,
// so their order and their number do not matter.
type Instance struct {
	Account string `msgpack:"account"`
	ID      string `msgpack:"id"`
	Group   string `msgpack:"group,omitempty"`  // set once it is known to be launched
	Region  string `msgpack:"region,omitempty"` // from its document or its group; no notice has it
	Warm    bool   `msgpack:"warm,omitempty"`
	Ended   bool   `msgpack:"ended,omitempty"`
	Seats   []Seat `msgpack:"seats,omitempty"`
	Hooks   []hook `msgpack:"hooks,omitempty"`
}

// Seat is the one key that an instance's document admits in a role.
type Seat struct {
	Name  identity.Name  `msgpack:"name"`
	Key   seal.PublicKey `msgpack:"key"`
	Taken time.Time      `msgpack:"taken"`
}

// Key is where an Instance is stored.
func Key(account, id string) string { return instancePrefix + account + "." + id }

// TakeSeat takes the role's seat for want. If want has it, it keeps the name that it got.
func (i *Instance) TakeSeat(d awsid.Document, want *Seat) error {
	at := slices.IndexFunc(i.Seats, func(s Seat) bool { return s.Name.Role == want.Name.Role })
	switch {
	case i.Ended:
		return ErrorEnded(d)
	case at < 0:
		i.Account, i.ID, i.Region = d.Account, d.Instance, d.Region
		i.Seats = append(i.Seats, *want)
		return nil
	case !i.Seats[at].Key.Equal(want.Key):
		return refusal.New("if it has lost its directory, replace the instance or use a token; if not, another host has its document",
			"the instance %s has enrolled already, with another key", d.Instance)
	}
	*want = i.Seats[at]
	return store.ErrUnchanged
}

func (i *Instance) hear(queue string, n asg.Notice) error {
	before := *i
	i.Account, i.ID, i.Group = n.Account, n.Instance, n.Group
	i.Warm = i.Warm || n.Warm
	i.Ended = i.Ended || n.Change == asg.Ended
	h := hook{Queue: queue, Name: n.Hook, Token: n.Token, Launch: n.Change == asg.Launched, Heard: time.Now()}
	if n.Hook != "" && !slices.ContainsFunc(i.Hooks, h.same) {
		i.Hooks = append(i.Hooks[max(0, len(i.Hooks)+1-maxHooks):], h)
		return nil
	}
	if i.Group == before.Group && i.Warm == before.Warm && i.Ended == before.Ended {
		return store.ErrUnchanged
	}
	return nil
}

// clearSeats removes whatever an instance that has ended enrolled as.
func (t *Tracker) clearSeats(ctx context.Context, i Instance) (err error) {
	if !i.Ended {
		return nil
	}
	for _, seat := range i.Seats {
		err = errors.Join(
			err,
			t.members.Remove(ctx, seat.Name, record.Removed, "its instance was terminated", "the queue", func(m *record.Member) bool {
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
			}),
		)
	}
	return err
}

// queueRetention is the longest that SQS keeps a notice.
const queueRetention = 14 * 24 * time.Hour

// ForgetGone drops the instances whose members have been forgotten, once no late notice or old document could admit them again.
func (t *Tracker) ForgetGone(ctx context.Context, _ time.Duration) error {
	keepFor := queueRetention
	for _, rule := range t.members.Policy.Current().AWS.Rules {
		keepFor = max(keepFor, rule.MaxAge.Duration)
	}
	return store.ForgetAll(ctx, t.members.Store, instancePrefix, func(r record.Record[Instance]) bool {
		i := r.Value
		hasMember := slices.ContainsFunc(i.Seats, func(s Seat) bool { return t.members.Store.Roster.Member(s.Name).Origin.Instance == i.ID })
		isListed := i.Group != "" && i.Region != "" // its group would bring it back, with its seats free
		isGone := i.Ended || len(i.Seats) > 0 && !isListed
		return isGone && !hasMember && len(i.Hooks) == 0 && time.Since(record.TimeOf(r.Version)) > keepFor
	})
}

// IsWarm reports whether name's instance may have lain stopped in a warm pool.
func (t *Tracker) IsWarm(name identity.Name) bool {
	origin := t.members.Store.Roster.Member(name).Origin
	return store.Cached[Instance](t.members.Store, Key(origin.Account, origin.Instance)).Warm
}

// ErrorEnded refuses the document of an instance that has ended.
func ErrorEnded(d awsid.Document) error {
	return refusal.New("launch a new one", "the instance %s was terminated, or has left its group", d.Instance)
}
