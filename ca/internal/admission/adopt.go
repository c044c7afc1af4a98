package admission

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/members"
	"github.com/saltgate/saltgate/ca/internal/policy"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// Adoptions moves minions that a master has accepted onto the roster, and back. Its fields are set before its first use.
type Adoptions struct {
	Store   *store.Store
	Policy  *policy.Watcher
	Members *members.Registry
	// Refund gives back the use of the token with which a member has enrolled.
	Refund func(context.Context, record.Member) error
}

const (
	maxTrial  = 24 * time.Hour
	vouchWait = 3 * time.Second
	// handBackWait fits in the time that a gateway gives a relayed call.
	handBackWait = 8 * time.Second
)

// adopt enrols, on trial, a minion whose key a master of the fleet has accepted.
func (s *Adoptions) adopt(
	ctx context.Context,
	r caapi.Request,
	before record.Member,
	proof *caapi.MinionProof,
) (none record.Member, err error) {
	if proof.Trial < time.Second || proof.Trial > maxTrial {
		return none, refusal.New("pass a --deadline from 1s to 1d", "an adoption cannot take %s", proof.Trial)
	}
	if err := s.vouchedToStranger(ctx, r.Name, r.Finger); err != nil {
		return none, err
	}
	a := members.Admission{Name: r.Name, Key: r.Key, Origin: record.Origin{By: record.Adopted, Finger: r.Finger}, Trial: proof.Trial}
	if proof.DryRun {
		return none, cmp.Or(s.Policy.CheckPrefix(r.Name, ""), a.Apply(&before))
	}
	return s.Members.Admit(ctx, a)
}

// prolong starts a trial again, since the shim counts from the reply that it got.
func (s *Adoptions) prolong(ctx context.Context, asked record.Member, trial time.Duration) (record.Member, error) {
	return store.Update(ctx, s.Store, record.MemberKey(asked.Name), func(m *record.Member) error {
		if err := m.Admit(asked.Name, asked.Key); err != nil {
			return refusal.Of(err)
		}
		if m.Trial.IsZero() || trial <= 0 {
			return store.ErrUnchanged
		}
		m.Trial = time.Now().Add(min(trial, maxTrial))
		return nil
	})
}

// vouchedToStranger gives one answer, after one time, whatever keeps a key from being adopted. So its holder, whom no master
// knows, learns nothing of which fleets and ids there are.
func (s *Adoptions) vouchedToStranger(ctx context.Context, name identity.Name, finger string) error {
	deadline := time.Now().Add(vouchWait)
	why := checkFleet(s.Store, name.Fleet)
	if why == nil {
		why = s.vouched(ctx, name, finger)
	}
	if why == nil {
		return nil
	}
	retry.Sleep(ctx, time.Until(deadline))
	const hint = "check that a bridge of this --fleet runs beside the minion's master, with --adopt on, " +
		"and compare `salt-key -f` with `salt-call --local key.finger`; `saltgate ca audit` says more"
	return refusal.Conceal(why, refusal.Postpone(hint, "no bridge confirms that its master has accepted this key of %s", name))
}

// vouched asks the fleet's bridges whether a master has accepted the key for name.
func (s *Adoptions) vouched(ctx context.Context, name identity.Name, finger string) error {
	q := bus.Question{Nonce: rand.Text(), Minion: name.ID, Finger: finger}
	answers, err := s.Store.Conn.SubscribeSync(bus.Vouches(name.Fleet, q.Nonce))
	if err != nil {
		return err
	}
	defer answers.Unsubscribe() //nolint:errcheck // it ends with the connection at the latest
	err = errors.Join(
		answers.SetPendingLimits(2*record.MaxBridges, 1<<20),
		s.Store.Conn.Publish(bus.Questions(name.Fleet), bus.Encode(q)),
	)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, vouchWait)
	defer cancel()
	bridges, denied := len(s.Store.Roster.Manifest(name.Fleet).Value.Bridges), map[string]bool{}
	for len(denied) < max(bridges, 1) {
		m, err := answers.NextMsgWithContext(ctx)
		if err != nil {
			break
		}
		if v, err := bus.OpenVouch(m.Subject, m.Data, s.Store.Roster.ActiveKey); err == nil && v.Question == q {
			if v.Accepted {
				return nil
			}
			denied[v.Bridge] = true
		}
	}
	return fmt.Errorf("no master has accepted this key of %s: %d of %d bridge(s) have answered", name, len(denied), bridges)
}

// Settle makes an adoption last.
func (s *Adoptions) Settle(ctx context.Context, c *api.Call, _ caapi.None) (caapi.None, error) {
	c.Audit.Name = c.Caller
	_, err := store.Update(ctx, s.Store, record.MemberKey(c.Caller), func(m *record.Member) error {
		switch err := m.Admit(c.Caller, c.Key()); {
		case err != nil:
			return refusal.Of(err)
		case m.Trial.IsZero():
			return store.ErrUnchanged
		case m.Lapsed():
			return refusal.New("join again, with a longer --deadline", "the adoption of %s has lapsed", c.Caller)
		}
		m.Trial, c.Audit.Action = time.Time{}, "adopt"
		return nil
	})
	return caapi.None{}, err
}

// ProveKey notes the fingerprint of the own key of a minion that has enrolled in another way.
func (s *Adoptions) ProveKey(ctx context.Context, c *api.Call, proof caapi.MinionProof) (caapi.None, error) {
	own, err := proof.Verify(caapi.OwnKeyBinding(c.Key()))
	if err != nil {
		return caapi.None{}, refusal.New("check the key in the minion's pki_dir", "the signature of the minion's key is %w", err)
	}
	_, err = store.Update(ctx, s.Store, record.MemberKey(c.Caller), func(m *record.Member) error {
		if err := m.Admit(c.Caller, c.Key()); err != nil {
			return refusal.Of(err)
		}
		if m.Origin.Finger != "" { // masters may have saved that key, to hand it back
			return store.ErrUnchanged
		}
		m.Origin.Finger = salt.Finger(salt.PublicPEM(own))
		return nil
	})
	return caapi.None{}, err
}

// Leave takes an expired certificate too, and may be asked twice. A minion that
// has been cut off cannot use it to get its own key back.
func (s *Adoptions) Leave(ctx context.Context, c *api.Call, req caapi.LeaveRequest) (caapi.LeaveResponse, error) {
	name, err := c.Issued()
	if err != nil || name.Role != identity.Minion {
		return caapi.LeaveResponse{}, refusal.New("pass the --dir of a shim of this installation", "only a minion can leave")
	}
	c.Audit.Name, c.Audit.By = name, name.String()
	var was record.Member
	err = s.Members.Remove(ctx, name, record.Left, "it has left", name.String(), func(m *record.Member) bool {
		was = *m
		return m.Admit(name, c.Key()) == nil
	})
	if err != nil {
		return caapi.LeaveResponse{}, err
	}
	if why := was.Admit(name, c.Key()); why != nil && (was.Exit == "" || !was.Key.Equal(c.Key())) {
		return caapi.LeaveResponse{}, refusal.Of(why)
	}
	if req.Refund && was.State == record.Active { // and so only once
		s.Members.Tally.NoteError(ctx, "cannot give a token's use back", s.Refund(ctx, was))
	}
	wait, cancel := context.WithTimeout(ctx, handBackWait)
	defer cancel()
	if was.Origin.By != record.Adopted {
		return caapi.LeaveResponse{}, nil
	}
	for range retry.Ticks(wait, 250*time.Millisecond) {
		if err := s.vouched(wait, name, was.Origin.Finger); err == nil {
			return caapi.LeaveResponse{HandedBack: true}, nil
		}
	}
	return caapi.LeaveResponse{}, nil
}
