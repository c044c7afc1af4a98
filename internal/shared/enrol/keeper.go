package enrol

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

// Keeper renews an identity, and knows where the other parts are.
type Keeper struct {
	*identity.Holder
	Route func() caapi.Route
	Log   *slog.Logger
	// Now, if set, is a better clock than the host's.
	Now func() time.Time
	// MakeRoom, if set, is called before a certificate is stored.
	MakeRoom func()

	isUrgent atomic.Bool

	mu      sync.Mutex
	reached *identity.Addresses // nil until they are read
}

// Client calls the CA as the identity's holder.
func (k *Keeper) Client() caapi.Client {
	client := caapi.As(k.Current, k.Route())
	role := k.Current().Name.Role
	if !role.IsOutside() {
		client.Reached = k.reachedCA
	}
	// A fleet's people wait for their share of the CA's time. An admin is told of a quota at once, and hosts have their own loops.
	if role.IsPerson() && role.InFleet() {
		client.Patience = 30 * time.Second
	}
	return client
}

func (k *Keeper) now() time.Time {
	if k.Now != nil {
		return k.Now()
	}
	return time.Now()
}

// Hurry has Run renew now, whether that is due or not.
func (k *Keeper) Hurry() { k.isUrgent.Store(true) }

// Run renews whenever that is due, until ctx ends. It looks at the clock again
// and again, because a timer stands still while a laptop sleeps.
func (k *Keeper) Run(ctx context.Context) {
	backoff := retry.Backoff{Min: time.Second}
	for {
		cred, seen := k.Current(), k.modified()
		k.keepSpares()
		wait := min(max(cred.Lifetime()/30, 100*time.Millisecond), 30*time.Second)
		if err := k.RenewIfDue(ctx); err == nil {
			backoff.Reset()
		} else if ctx.Err() == nil {
			k.Log.Warn("cannot renew the certificate", "expires", cred.Chain[0].NotAfter, fault.Attr(err))
			// There is no hurry while days are left, and much once none are.
			backoff.Max = max(wait, min(cred.Chain[0].NotAfter.Sub(k.now())/20, 30*time.Minute))
			if k.isUrgent.Load() || cred.LacksLogin() {
				backoff.Max = wait
			}
			wait = backoff.Next()
		}
		k.rest(ctx, wait, seen)
		if ctx.Err() != nil {
			return
		}
	}
}

// rest waits by whichever of the two clocks runs faster, and ends early on Hurry, or if another process changes the identity.
func (k *Keeper) rest(ctx context.Context, wait time.Duration, seen time.Time) {
	until, wasUrgent := time.Now().Add(wait), k.isUrgent.Load()
	for ctx.Err() == nil && k.modified().Equal(seen) && k.isUrgent.Load() == wasUrgent {
		left := min(time.Until(until), time.Until(until.Round(0)))
		if left <= 0 {
			return
		}
		retry.Sleep(ctx, min(left, retry.UntilBeat()))
	}
}

// keepSpares waits until a new certificate is surely on the disk, so that one power cut cannot take both copies.
func (k *Keeper) keepSpares() {
	if time.Since(k.modified()).Abs() > time.Minute {
		identity.KeepSpares(k.Dir, k.Log)
	}
}

// modified moves when another process changes the key. The old one is cut off
// at once, so that cannot wait for the next renewal.
func (k *Keeper) modified() (latest time.Time) {
	for _, name := range []string{identity.CertFile, identity.NextKeyFile} {
		if info, err := os.Stat(filepath.Join(k.Dir, name)); err == nil && info.ModTime().After(latest) {
			latest = info.ModTime()
		}
	}
	return latest
}

// RenewIfDue renews if it is time to, if the login for NATS is missing, or if a change of key is unfinished.
func (k *Keeper) RenewIfDue(ctx context.Context) error {
	if err := k.Reload(); err != nil || !k.due() {
		return err
	}
	return k.renew(ctx, false)
}

func (k *Keeper) due() bool {
	_, err := os.Stat(filepath.Join(k.Dir, identity.NextKeyFile))
	isChangingKey := !errors.Is(err, fs.ErrNotExist)
	wantsLogin := k.Current().LacksLogin() && k.Dir != ""
	return isChangingKey || k.isUrgent.Load() || wantsLogin || !k.now().Before(k.Current().RenewAt())
}

// Rekey changes the key. If it fails half-way, the next renewal finishes it.
func (k *Keeper) Rekey(ctx context.Context) error { return k.renew(ctx, true) }

func (k *Keeper) renew(ctx context.Context, rekey bool) error {
	unlock, err := statedir.Lock(ctx, k.Dir, "identity")
	if err != nil {
		return err
	}
	defer unlock()
	if err := k.Reload(); err != nil || !rekey && !k.due() { // the lock's last holder may have done it
		return err
	}
	cred := *k.Current()
	next := filepath.Join(k.Dir, identity.NextKeyFile)
	if _, err := os.Stat(next); err == nil || rekey {
		rekey = true
		cred.Key, err = identity.EnsureKey(k.Dir, identity.NextKeyFile)
		if err != nil {
			return err
		}
	}
	csr, err := identity.NewRequest(cred.Key)
	if err != nil {
		return err
	}
	grant, err := caapi.Renew.Call(ctx, k.Client(), caapi.RenewRequest{CSR: csr})
	if err == nil || errors.Is(err, caapi.ErrRefused) {
		k.isUrgent.Store(false)
	}
	if err != nil {
		return fmt.Errorf("renew %s: %w", cred.Name, err)
	}
	if k.MakeRoom != nil {
		k.MakeRoom()
	}
	if err := Accept(k.Dir, cred, grant); err != nil {
		return err
	}
	if rekey {
		if err := errors.Join(statedir.Rename(next, filepath.Join(k.Dir, identity.KeyFile)), statedir.Sync(k.Dir)); err != nil {
			return err
		}
	}
	if err := k.Reload(); err != nil {
		return err
	}
	k.Log.Info("certificate renewed", "new_key", rekey, "expires", k.Current().Chain[0].NotAfter)
	return nil
}

// DiscardIfRemoved deletes the identity if the CA has removed its holder as gone, and reports whether it has.
// It is for a part that has a proof with which to join again.
func (k *Keeper) DiscardIfRemoved(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	k.Hurry()
	why := k.RenewIfDue(ctx)
	if !errors.Is(why, caapi.ErrRemoved) {
		return false, nil
	}
	k.Log.Warn("joining again, with a new key", fault.Attr(why))
	return true, errors.Join(os.Remove(filepath.Join(k.Dir, identity.KeyFile)), os.Remove(filepath.Join(k.Dir, identity.CertFile)))
}
