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
	if len(req.IDs) > caapi.MaxSuspend {
		return caapi.Outcome{}, refusal.New("send them in parts", "more than %d ids", caapi.MaxSuspend)
	}
	d := caapi.Deletion{ID: strings.ToLower(rand.Text()[:8]), Fleet: c.Caller.Fleet, Bridge: c.Caller.ID, Time: time.Now()}
	slices.Sort(req.IDs)
	spared := 0
	for _, m := range s.Store.Roster.Select(identity.Name{Role: identity.Minion, Fleet: d.Fleet}) {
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
	return outcome, s.carryOut(ctx, c, d)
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

func (s *Deletions) carryOut(ctx context.Context, c *api.Call, d caapi.Deletion) error {
	return s.setAll(ctx, c, d, record.Suspended, reasonOf(d), func(m record.Member) bool {
		// A host that has enrolled since is not the one that was meant.
		return m.State == record.Active && !m.Enrolled.After(d.Time)
	})
}

// Reinstate lets back the minions whose rejected keys salt-key has accepted.
func (s *Deletions) Reinstate(ctx context.Context, c *api.Call, req caapi.SuspendRequest) (caapi.None, error) {
	if len(req.IDs) > caapi.MaxSuspend {
		return caapi.None{}, refusal.New("send them in parts", "more than %d ids", caapi.MaxSuspend)
	}
	d := caapi.Deletion{Fleet: c.Caller.Fleet, Minions: req.IDs}
	isSuspended := func(m record.Member) bool { return m.State == record.Suspended }
	return caapi.None{}, s.setAll(ctx, c, d, record.Active, "salt-key accepted it again", isSuspended)
}

// setAll puts in state each of d's minions that is meant, with an audit record for each.
func (s *Deletions) setAll(
	ctx context.Context, c *api.Call, d caapi.Deletion, state record.State, reason string, meant func(record.Member) bool,
) error {
	action := "suspend"
	if state == record.Active {
		action = "restore"
	}
	for _, id := range d.Minions {
		name := identity.NewName(identity.Minion, d.Fleet, id)
		if !meant(s.Store.Roster.Member(name)) { // which makes a second try quick
			continue
		}
		changed := false
		_, err := store.Update(ctx, s.Store, record.MemberKey(name), func(m *record.Member) error {
			changed = meant(*m)
			if !changed {
				return store.ErrUnchanged
			}
			return toState(state, reason)(m)
		})
		if err == nil && changed {
			err = s.Audit.Write(ctx, caapi.AuditRecord{Action: action, Name: name, By: c.Audit.By, From: c.Audit.From, Detail: reason})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// List returns the large deletions that an admin has yet to confirm or dismiss.
func (s *Deletions) List(context.Context, *api.Call, caapi.None) ([]caapi.Deletion, error) {
	return s.undecided(), nil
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
	if d.Decided || d.Deletion.ID == "" {
		return caapi.Deletion{}, refusal.New("see `saltgate ca deletions`", "no deletion %.40q is waiting", req.ID)
	}
	c.Audit.Name.Fleet = d.Deletion.Fleet
	c.Audit.Detail = "deletion " + req.ID
	var err error
	if req.Confirm {
		c.Audit.Action = "confirm"
		err = s.carryOut(ctx, c, d.Deletion) // it may have stopped half-way
	} else {
		c.Audit.Action = "dismiss"
		err = s.setAll(ctx, c, d.Deletion, record.Active, "its deletion was dismissed", func(m record.Member) bool {
			// One that was let back and deleted again is not part of this.
			return isCutBy(d.Deletion, m) && m.Changed.Before(d.Deletion.Time.Add(massWindow))
		})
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
