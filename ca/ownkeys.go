package ca

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/ca/internal/signing"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/natsd"
)

// ownKeys is what a running CA signs with, and the certificates of its own two listeners.
type ownKeys struct {
	dir      Dir
	trust    *identity.Trust
	accounts *natsd.Accounts
	lifetime time.Duration
	hosts    []string // of the API
	log      *slog.Logger

	issuer    atomic.Pointer[signing.Issuer]
	api, nats atomic.Pointer[identity.Credential]
	system    atomic.Pointer[identity.Credential] // api, with the login for a cluster's system account
}

func (k *ownKeys) signer() record.Signer { return k.issuer.Load().Signer }

// refresh takes up a new intermediate, and renews the CA's own certificates. One goroutine calls it.
func (k *ownKeys) refresh(ctx context.Context) error {
	err := k.readIntermediate()
	if k.issuer.Load() == nil {
		return err
	}
	return cmp.Or(err, k.renew(ctx, identity.CA, &k.api, k.hosts...), k.renew(ctx, identity.NATS, &k.nats))
}

func (k *ownKeys) readIntermediate() error {
	chain, err := identity.ReadChain(k.dir.file(signerFile))
	if err != nil {
		return err
	}
	if current := k.issuer.Load(); current != nil && current.Cert.Equal(chain[0]) {
		return nil
	}
	next, err := k.dir.issuer(k.trust, k.lifetime)
	if err != nil {
		return err
	}
	k.issuer.Store(next)
	k.log.Info("signing with an intermediate", "serial", signing.SerialOf(next.Cert), "expires", next.Cert.NotAfter)
	return nil
}

func (k *ownKeys) renew(ctx context.Context, role identity.Role, held *atomic.Pointer[identity.Credential], hosts ...string) error {
	now := time.Now()
	if old := held.Load(); old != nil && !now.After(old.RenewAt()) && !now.Before(old.Chain[0].NotBefore) {
		return nil
	}
	cred, err := k.issuer.Load().Credential(ctx, role, hosts...)
	if err != nil {
		return err
	}
	if role == identity.CA {
		var systemLogin string
		cred.Login, systemLogin, err = k.accounts.CALogins(cred.Name, cred.Chain[0].NotAfter)
		if err != nil {
			return err
		}
		k.system.Store(cred.WithLogin(systemLogin))
	}
	held.Store(cred)
	return nil
}
