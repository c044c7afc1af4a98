package minionshim

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/enrol"
)

// plea is a pending request. It means nothing once there is an identity.
type plea struct {
	Root   string `json:"root"`
	Realm  string `json:"realm,omitempty"`
	Fleet  string `json:"fleet"`
	ID     string `json:"id"`
	Finger string `json:"fingerprint"`
}

func (j *joining) plead(ctx context.Context) (Joined, error) {
	key, err := ownKey(j.keyDir(), true)
	if err != nil {
		return Joined{}, err
	}
	name, r := identity.NewName(identity.Minion, j.Fleet, j.ID), j.request()
	r.Proof, r.Impatient = enrol.MinionKey(key, caapi.MinionProof{Fleet: name.Fleet, ID: name.ID}), true
	if err := r.Enrol(ctx); !errors.Is(err, caapi.ErrWaiting) {
		return Joined{ID: j.ID}, err
	}
	j.settings.Plea = &plea{j.Root, j.Realm, name.Fleet, name.ID, fingerOf(key)}
	return Joined{ID: j.ID, Pending: fingerOf(key), PendingOn3008: salt.WholeFinger(salt.PublicPEM(&key.PublicKey))}, nil
}

// awaitAcceptance asks until the directory has an identity, or ctx ends.
func awaitAcceptance(ctx context.Context, config Config, s settings) error {
	if len(config.URLs) > 0 {
		s.URLs = config.URLs
	}
	dialer, err := config.Network.Or(s.Options).Dialer()
	if err != nil {
		return err
	}
	pin, err := enrol.Pin(s.Plea.Root, s.Plea.Realm)
	if err != nil {
		return err
	}
	r := enrol.Request{Dir: config.Dir, Token: pin, Role: identity.Minion, ID: s.Plea.ID, Route: caapi.Route{Addresses: s.URLs, Dial: dialer.Relay}, Log: config.Log}
	home := s.home(config.Dir)
	ask := func() error {
		minion, err := home.Load(ctx)
		if err != nil {
			return err
		}
		key, err := ownKey(minion.PKIDir(), false)
		if err != nil {
			return err
		}
		r.Proof, s.Plea.Finger = enrol.MinionKey(key, caapi.MinionProof{Fleet: s.Plea.Fleet, ID: s.Plea.ID}), fingerOf(key)
		return r.Enrol(ctx)
	}
	var said string
	for backoff := (retry.Backoff{Min: time.Second, Max: 10 * time.Second}); ; {
		if _, err := identity.Load(config.Dir); err == nil || hasLeft(config.Dir) { // another join may have enrolled it
			return nil
		}
		err := ask()
		if err == nil || ctx.Err() != nil {
			return ctx.Err()
		}
		if err.Error() != said {
			said = err.Error()
			config.Log.Warn("not accepted yet", "fingerprint", s.Plea.Finger, fault.Attr(err))
			status := Status{Running: true, Problem: said, Hint: fault.Hint(err), Cause: cmp.Or(fault.CauseOf(err), fault.NotJoined), Bridges: []string{}, Counters: map[string]uint64{}}
			_ = statedir.WriteJSON(filepath.Join(config.Dir, statusFile), storedStatus{statedir.Current, status}) // the log has it too
		}
		if errors.Is(err, caapi.ErrRefused) { // each refusal is an audit record
			backoff.Max = time.Minute
		}
		if !backoff.Wait(ctx) {
			return ctx.Err()
		}
	}
}
