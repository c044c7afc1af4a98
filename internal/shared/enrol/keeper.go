package enrol

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

// Keeper renews an identity.
type Keeper struct {
	*identity.Holder
	Route func() caapi.Route
	Log   *slog.Logger
}

// Client calls the CA as the identity's holder.
func (k *Keeper) Client() caapi.Client { return caapi.As(k.Current, k.Route()) }

// Run renews whenever that is due, until ctx ends. It looks at the clock again
// and again, because a timer stands still while a laptop sleeps.
func (k *Keeper) Run(ctx context.Context) {
	backoff := retry.Backoff{Min: time.Second}
	for {
		cred, seen := k.Current(), k.modified()
		wait := min(max(cred.Lifetime()/30, 100*time.Millisecond), 30*time.Second)
		if err := k.RenewIfDue(ctx); err == nil {
			backoff.Reset()
		} else if ctx.Err() == nil {
			k.Log.Warn("cannot renew the certificate", "expires", cred.Chain[0].NotAfter, fault.Attr(err))
			// There is no hurry while days are left, and much once none are.
			backoff.Max = max(wait, min(time.Until(cred.Chain[0].NotAfter)/20, 30*time.Minute))
			wait = backoff.Next()
		}
		for until := time.Now().Round(0).Add(wait); time.Now().Before(until) && k.modified().Equal(seen); {
			retry.Sleep(ctx, min(time.Until(until), retry.UntilBeat()))
			if ctx.Err() != nil {
				return
			}
		}
		if ctx.Err() != nil {
			return
		}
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

// RenewIfDue renews if it is time to, or if a change of key is unfinished.
func (k *Keeper) RenewIfDue(ctx context.Context) error {
	if err := k.Reload(); err != nil || !k.due() {
		return err
	}
	return k.renew(ctx, false)
}

func (k *Keeper) due() bool {
	_, err := os.Stat(filepath.Join(k.Dir, identity.NextKeyFile))
	return !errors.Is(err, fs.ErrNotExist) || !time.Now().Before(k.Current().RenewAt())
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
	if err != nil {
		return fmt.Errorf("renew %s: %w", cred.Name, err)
	}
	if err := Accept(k.Dir, cred, grant); err != nil {
		return err
	}
	if rekey {
		if err := errors.Join(os.Rename(next, filepath.Join(k.Dir, identity.KeyFile)), statedir.Sync(k.Dir)); err != nil {
			return err
		}
	}
	if err := k.Reload(); err != nil {
		return err
	}
	k.Log.Info("certificate renewed", "new_key", rekey, "expires", k.Current().Chain[0].NotAfter)
	return nil
}
