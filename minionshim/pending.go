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
	"github.com/saltgate/saltgate/minionshim/internal/state"
)

func (j *joining) askToJoin(ctx context.Context) (Joined, error) {
	key, err := ownKey(j.keyDir(), true)
	if err != nil {
		return Joined{}, err
	}
	name, r := identity.NewName(identity.Minion, j.Fleet, j.ID), j.request()
	r.Proof, r.Impatient = enrol.MinionKey(key, caapi.MinionProof{Fleet: name.Fleet, ID: name.ID}), true
	if err := r.Enrol(ctx); !errors.Is(err, caapi.ErrWaiting) {
		return Joined{ID: j.ID}, err
	}
	j.settings.Pending = &state.PendingRequest{Root: j.Root, Realm: j.Realm, Fleet: name.Fleet, ID: name.ID, Finger: fingerOf(key)}
	return Joined{ID: j.ID, Pending: fingerOf(key), PendingOn3008: salt.WholeFinger(salt.PublicPEM(&key.PublicKey))}, nil
}

// awaitAcceptance asks until the directory has an identity, or ctx ends.
func awaitAcceptance(ctx context.Context, config Config, s state.Settings) error {
	if len(config.URLs) > 0 {
		s.URLs = config.URLs
	}
	dialer, err := config.Network.Or(s.Options).Dialer()
	if err != nil {
		return err
	}
	pin, err := enrol.Pin(s.Pending.Root, s.Pending.Realm)
	if err != nil {
		return err
	}
	r := enrol.Request{
		Dir:   config.Dir,
		Token: pin,
		Role:  identity.Minion,
		ID:    s.Pending.ID,
		Route: caapi.Route{Addresses: s.URLs, Dial: dialer.Relay},
		Log:   config.Log,
	}
	home := s.Home(config.Dir)
	ask := func() error {
		minion, err := home.Load(ctx)
		if err != nil {
			return err
		}
		key, err := ownKey(minion.PKIDir(), false)
		if err != nil {
			return err
		}
		r.Proof, s.Pending.Finger = enrol.MinionKey(key, caapi.MinionProof{Fleet: s.Pending.Fleet, ID: s.Pending.ID}), fingerOf(key)
		return r.Enrol(ctx)
	}
	var said string
	for backoff := (retry.Backoff{Min: time.Second, Max: 10 * time.Second}); ; {
		if _, err := identity.Load(config.Dir); err == nil || state.HasLeft(config.Dir) { // another join may have enrolled it
			return nil
		}
		err := ask()
		if err == nil || ctx.Err() != nil {
			return ctx.Err()
		}
		if err.Error() != said {
			said = err.Error()
			config.Log.Warn("not accepted yet", "fingerprint", s.Pending.Finger, fault.Attr(err))
			status := Status{
				Running:  true,
				Problem:  said,
				Hint:     fault.Hint(err),
				Cause:    cmp.Or(fault.CauseOf(err), fault.NotJoined),
				Bridges:  []string{},
				Counters: map[string]uint64{},
			}
			_ = statedir.WriteJSON(filepath.Join(config.Dir, state.StatusFile), storedStatus{statedir.Current, status}) // the log has it too
		}
		if errors.Is(err, caapi.ErrRefused) { // each refusal is an audit record
			backoff.Max = time.Minute
		}
		backoff.Wait(ctx)
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
}
