package ca

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	maxTrial  = 24 * time.Hour
	vouchWait = 3 * time.Second
	// handBackWait fits in the time that a gateway gives a relayed call.
	handBackWait = 8 * time.Second
)

// adopt enrols, on trial, a minion whose key a master of the fleet has accepted.
func (s *server) adopt(ctx context.Context, r caapi.Request, before record.Member, proof *caapi.MinionProof) (none record.Member, err error) {
	if proof.Trial < time.Second || proof.Trial > maxTrial {
		return none, refuse("pass a --deadline from 1s to 1d", "an adoption cannot take %s", proof.Trial)
	}
	if err := s.vouched(ctx, r.Name, r.Finger); err != nil && before.State != record.Active {
		return none, err
	} else if err != nil { // the masters have a bridge's key for it
		return none, admission{name: r.Name}.unattended(before)
	}
	a := admission{name: r.Name, key: r.Key, origin: record.Origin{By: record.Adopted, Finger: r.Finger}, trial: proof.Trial}
	if proof.DryRun {
		return none, cmp.Or(s.checkPrefix(r.Name, ""), a.apply(&before))
	}
	return s.admit(ctx, a)
}

// prolong starts a trial again, since the shim counts from the reply that it got.
func (s *server) prolong(ctx context.Context, asked record.Member, trial time.Duration) (record.Member, error) {
	return update(ctx, s.store, record.MemberKey(asked.Name), func(m *record.Member) error {
		if err := m.Admit(asked.Name, asked.Key); err != nil {
			return refused(err)
		}
		if m.Trial.IsZero() || trial <= 0 {
			return errUnchanged
		}
		m.Trial = time.Now().Add(min(trial, maxTrial))
		return nil
	})
}

// vouched asks the fleet's bridges whether a master has accepted the key for name.
func (s *server) vouched(ctx context.Context, name identity.Name, finger string) error {
	q := bus.Question{Nonce: rand.Text(), Minion: name.ID, Finger: finger}
	answers, err := s.conn.SubscribeSync(bus.Vouches(name.Fleet, q.Nonce))
	if err != nil {
		return err
	}
	defer answers.Unsubscribe() //nolint:errcheck // it ends with the connection at the latest
	if err := errors.Join(answers.SetPendingLimits(2*record.MaxBridges, 1<<20), s.conn.Publish(bus.Questions(name.Fleet), bus.Encode(q))); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, vouchWait)
	defer cancel()
	bridges, denied := len(s.store.roster.Manifest(name.Fleet).Value.Bridges), map[string]bool{}
	for len(denied) < max(bridges, 1) {
		m, err := answers.NextMsgWithContext(ctx)
		if err != nil {
			break
		}
		if v, err := bus.OpenVouch(m.Subject, m.Data, s.store.roster.ActiveKey); err == nil && v.Question == q {
			if v.Accepted {
				return nil
			}
			denied[v.Bridge] = true
		}
	}
	const hint = "check that a bridge of this --fleet runs beside the minion's master, with --adopt on, and compare `salt-key -f` with `salt-call --local key.finger`"
	if len(denied) < max(bridges, 1) {
		return postpone(hint, "no bridge confirms that its master has accepted this key of %s: %d of %d answered", name, len(denied), bridges)
	}
	return refuse(hint, "no bridge confirms that its master has accepted this key of %s", name)
}

// settle makes an adoption last.
func (s *server) settle(ctx context.Context, c *call, _ caapi.None) (caapi.None, error) {
	c.audit.Name = c.caller
	_, err := update(ctx, s.store, record.MemberKey(c.caller), func(m *record.Member) error {
		switch err := m.Admit(c.caller, c.key()); {
		case err != nil:
			return refused(err)
		case m.Trial.IsZero():
			return errUnchanged
		case m.Lapsed():
			return refuse("join again, with a longer --deadline", "the adoption of %s has lapsed", c.caller)
		}
		m.Trial, c.audit.Action = time.Time{}, "adopt"
		return nil
	})
	return caapi.None{}, err
}

// proveKey notes the fingerprint of the own key of a minion that has enrolled in another way.
func (s *server) proveKey(ctx context.Context, c *call, proof caapi.MinionProof) (caapi.None, error) {
	own, err := proof.Verify(caapi.OwnKeyBinding(c.key()))
	if err != nil {
		return caapi.None{}, refuse("check the key in the minion's pki_dir", "the signature of the minion's key is %w", err)
	}
	_, err = update(ctx, s.store, record.MemberKey(c.caller), func(m *record.Member) error {
		if err := m.Admit(c.caller, c.key()); err != nil {
			return refused(err)
		}
		if m.Origin.Finger != "" { // masters may have saved that key, to hand it back
			return errUnchanged
		}
		m.Origin.Finger = salt.Finger(salt.PublicPEM(own))
		return nil
	})
	return caapi.None{}, err
}

// leave takes an expired certificate too, and may be asked twice. A minion that
// has been cut off cannot use it to get its own key back.
func (s *server) leave(ctx context.Context, c *call, _ caapi.None) (caapi.Farewell, error) {
	name, err := s.trust.Issued(c.chain)
	if err != nil || name.Role != identity.Minion {
		return caapi.Farewell{}, refuse("pass the --dir of a shim of this installation", "only a minion can leave")
	}
	c.audit.Name, c.audit.By = name, name.String()
	var was record.Member
	err = s.remove(ctx, name, record.Left, "it has left", name.String(), func(m *record.Member) bool {
		was = *m
		return m.Admit(name, c.key()) == nil
	})
	if err != nil {
		return caapi.Farewell{}, err
	}
	if why := was.Admit(name, c.key()); why != nil && (was.Exit == "" || !was.Key.Equal(c.key())) {
		return caapi.Farewell{}, refused(why)
	}
	wait, cancel := context.WithTimeout(ctx, handBackWait)
	defer cancel()
	for was.Origin.By == record.Adopted && retry.Sleep(wait, 250*time.Millisecond) {
		if s.vouched(wait, name, was.Origin.Finger) == nil {
			return caapi.Farewell{HandedBack: true}, nil
		}
	}
	return caapi.Farewell{}, nil
}

func (c *call) key() seal.PublicKey { return seal.PublicKeyOf(c.chain[0].PublicKey) }
