package members

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/audit"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// Deletions cuts off the minions whose keys salt-key removes. Its fields are set before its first use.
type Deletions struct {
	Store *store.Store
	Audit *audit.Log
}

const (
	deletionPrefix = "ca.deletion."
	// More than massDeletion keys within massWindow can be let back in one step.
	massDeletion = 10
	massWindow   = time.Minute
)

type deletion struct {
	Deletion caapi.Deletion `msgpack:"deletion"`
	Decided  bool           `msgpack:"decided"`
}

// Suspend cuts off at once the minions whose keys salt-key has removed.
func (s *Deletions) Suspend(ctx context.Context, c *api.Call, req caapi.SuspendRequest) (caapi.Outcome, error) {
	if max(len(req.IDs), len(req.Rejected)) > caapi.MaxSuspend {
		return caapi.Outcome{}, refusal.New("send them in parts", "more than %d ids", caapi.MaxSuspend)
	}
	d := caapi.Deletion{ID: strings.ToLower(rand.Text()[:8]), Fleet: c.Caller.Fleet, Bridge: c.Caller.ID, Time: time.Now()}
	slices.Sort(req.IDs)
	spared := 0
	for m := range s.Store.Roster.Each(identity.Name{Role: identity.Minion, Fleet: d.Fleet}) {
		_, named := slices.BinarySearch(req.IDs, m.Name.ID)
		justBefore := isCutBy(d, m) && time.Since(m.Changed) < massWindow
		switch {
		case justBefore, named && m.State == record.Active:
			d.Minions = append(d.Minions, m.Name.ID)
		case m.State == record.Active:
			spared++
		}
	}
	var outcome caapi.Outcome
	if len(d.Minions) > massDeletion || len(d.Minions) > 1 && spared == 0 {
		// The way back is stored first, so that nobody is cut off without it.
		id, err := s.noteDeletion(ctx, d)
		if err != nil {
			return outcome, err
		}
		outcome.Deletion = id
	}
	if err := s.carryOut(ctx, c, d, req.Rejected); err != nil {
		return outcome, err
	}
	return outcome, s.markRejected(ctx, d.Fleet, req.Rejected)
}

// markRejected is for minions that were suspended already. No other master then lists them as pending.
func (s *Deletions) markRejected(ctx context.Context, fleet string, ids []string) error {
	for _, id := range ids {
		_, err := store.Update(ctx, s.Store, record.MemberKey(identity.NewName(identity.Minion, fleet, id)), func(m *record.Member) error {
			if m.State != record.Suspended || m.Suspension == record.Rejected {
				return store.ErrUnchanged
			}
			m.Suspension = record.Rejected
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// noteDeletion returns the id under which it has stored d. A long `salt-key -D` arrives in parts, which get one id.
func (s *Deletions) noteDeletion(ctx context.Context, d caapi.Deletion) (string, error) {
	for _, earlier := range s.undecided() {
		if earlier.Fleet == d.Fleet && earlier.Bridge == d.Bridge && time.Since(earlier.Time) < massWindow {
			d.ID = earlier.ID
		}
	}
	_, err := store.Update(ctx, s.Store, deletionPrefix+d.ID, func(stored *deletion) error {
		all := slices.Concat(stored.Deletion.Minions, d.Minions)
		slices.Sort(all)
		*stored = deletion{Deletion: d}
		stored.Deletion.Minions = slices.Compact(all)
		return nil
	})
	return d.ID, err
}

func reasonOf(d caapi.Deletion) string {
	return fmt.Sprintf("its key was deleted on the master of bridge %.80q", d.Bridge)
}

func isCutBy(d caapi.Deletion, m record.Member) bool {
	return m.State == record.Suspended && m.Reason == reasonOf(d)
}

func (s *Deletions) carryOut(ctx context.Context, c *api.Call, d caapi.Deletion, rejected []string) error {
	// A host that has enrolled since is not the one that was meant.
	isMeant := func(m record.Member) bool { return m.State == record.Active && !m.Enrolled.After(d.Time) }
	return s.changeAll(ctx, c, d, "suspend", isMeant, func(m *record.Member) error {
		err := toState(record.Suspended, reasonOf(d))(m)
		m.Suspension = record.Deleted
		if slices.Contains(rejected, m.Name.ID) {
			m.Suspension = record.Rejected
		}
		return err
	})
}

// Reinstate lets back the minions whose keys a master has accepted again.
func (s *Deletions) Reinstate(ctx context.Context, c *api.Call, req caapi.SuspendRequest) (caapi.None, error) {
	if len(req.IDs) > caapi.MaxSuspend {
		return caapi.None{}, refusal.New("send them in parts", "more than %d ids", caapi.MaxSuspend)
	}
	d := caapi.Deletion{Fleet: c.Caller.Fleet, Minions: req.IDs}
	isSuspended := func(m record.Member) bool { return m.State == record.Suspended }
	return caapi.None{}, s.changeAll(ctx, c, d, "restore", isSuspended, toState(record.Active, "a master accepted it again"))
}

// changeAll changes each of d's minions that is meant, with an audit record for each.
func (s *Deletions) changeAll(
	ctx context.Context, c *api.Call, d caapi.Deletion, action string, meant func(record.Member) bool, change func(*record.Member) error,
) error {
	for _, id := range d.Minions {
		name := identity.NewName(identity.Minion, d.Fleet, id)
		if !meant(s.Store.Roster.Member(name)) { // which makes a second try quick
			continue
		}
		changed := false
		m, err := store.Update(ctx, s.Store, record.MemberKey(name), func(m *record.Member) error {
			changed = meant(*m)
			if !changed {
				return store.ErrUnchanged
			}
			return change(m)
		})
		if err == nil && changed {
			err = s.Audit.Write(ctx, caapi.AuditRecord{Action: action, Name: name, By: c.Audit.By, From: c.Audit.From, Detail: m.Reason})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// List returns the large deletions that a person has yet to confirm or dismiss.
func (s *Deletions) List(_ context.Context, _ *api.Call, q caapi.Query) (caapi.Page[caapi.Deletion], error) {
	found := slices.DeleteFunc(s.undecided(), func(d caapi.Deletion) bool { return q.Fleet != "" && d.Fleet != q.Fleet })
	return api.PageOf(found, q.Paging, func(d caapi.Deletion) string { return api.TimeKey(d.Time) + d.ID })
}

func (s *Deletions) undecided() []caapi.Deletion {
	var waiting []caapi.Deletion
	for _, key := range s.Store.Keys(deletionPrefix) {
		if d := store.Cached[deletion](s.Store, key); !d.Decided {
			waiting = append(waiting, d.Deletion)
		}
	}
	slices.SortFunc(waiting, func(a, b caapi.Deletion) int { return a.Time.Compare(b.Time) })
	return waiting
}

// Decide makes a large deletion final, or undoes it.
func (s *Deletions) Decide(ctx context.Context, c *api.Call, req caapi.Decision) (caapi.Deletion, error) {
	key := deletionPrefix + req.ID
	d := store.Cached[deletion](s.Store, key)
	if d.Decided || d.Deletion.ID == "" || req.Fleet != "" && d.Deletion.Fleet != req.Fleet {
		return caapi.Deletion{}, refusal.New("see `saltgate ca deletions`", "no deletion %.40q is waiting", req.ID)
	}
	c.Audit.Name.Fleet = d.Deletion.Fleet
	c.Audit.Detail = "deletion " + req.ID
	var err error
	if req.Confirm {
		c.Audit.Action = "confirm"
		err = s.carryOut(ctx, c, d.Deletion, nil) // it may have stopped half-way
	} else {
		c.Audit.Action = "dismiss"
		// One that was let back and deleted again is not part of this.
		isMeant := func(m record.Member) bool {
			return isCutBy(d.Deletion, m) && m.Changed.Before(d.Deletion.Time.Add(massWindow))
		}
		err = s.changeAll(ctx, c, d.Deletion, "restore", isMeant, toState(record.Active, "its deletion was dismissed"))
	}
	if err != nil {
		return d.Deletion, err
	}
	_, err = store.Update(ctx, s.Store, key, func(stored *deletion) error {
		stored.Decided, stored.Deletion.Minions = true, nil
		return nil
	})
	return d.Deletion, err
}

// ForgetDecided drops the deletions that have been confirmed or dismissed.
func (s *Deletions) ForgetDecided(ctx context.Context, _ time.Duration) error {
	return store.ForgetAll(ctx, s.Store, deletionPrefix, func(r record.Record[deletion]) bool { return r.Value.Decided })
}

// EraseFleet drops those of a deleted fleet.
func (s *Deletions) EraseFleet(ctx context.Context, fleet string) error {
	return store.ForgetAll(ctx, s.Store, deletionPrefix, func(r record.Record[deletion]) bool { return r.Value.Deletion.Fleet == fleet })
}
