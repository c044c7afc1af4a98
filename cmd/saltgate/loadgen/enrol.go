package loadgen

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

const (
	// forgetAfter removes simulated minions whose process was killed.
	forgetAfter = time.Hour
	atOnce      = 32
)

// ID is that of the nth simulated minion. Each run uses the same ids, so they add
// to the roster only once.
func ID(n int) string { return fmt.Sprintf("saltgate-bench-%06d", n+1) }

// Issuer has a CA enrol one key.
type Issuer func(context.Context, caapi.IssueRequest) (caapi.Grant, error)

// Enrol puts the minions from first up to end on a fleet's roster, on an admin's word.
// It calls done for each, and returns those that it got even if it fails.
func Enrol(
	ctx context.Context, issue Issuer, trust *identity.Trust, fleet string, first, end int, done func(),
) ([]*identity.Credential, error) {
	creds := make([]*identity.Credential, end-first)
	err := each(ctx, len(creds), func(ctx context.Context, i int) (err error) {
		creds[i], err = enrolOne(ctx, issue, trust, identity.NewName(identity.Minion, fleet, ID(first+i)))
		done()
		return err
	})
	return slices.DeleteFunc(creds, func(c *identity.Credential) bool { return c == nil }), err
}

func enrolOne(ctx context.Context, issue Issuer, trust *identity.Trust, name identity.Name) (*identity.Credential, error) {
	key, err := identity.NewKey()
	if err != nil {
		return nil, err
	}
	csr, err := identity.NewRequest(key)
	if err != nil {
		return nil, err
	}
	grant, err := issue(ctx, caapi.IssueRequest{Name: name, CSR: csr, Replace: true, Ephemeral: caapi.Seconds(forgetAfter)})
	if err != nil {
		return nil, fmt.Errorf("enrol %s: %w", name, err)
	}
	chain, err := identity.ParseChain(grant.Chain)
	if err != nil {
		return nil, err
	}
	return &identity.Credential{Name: name, Trust: trust, Key: key, Chain: chain, Addresses: grant.Addresses, Enrolled: grant.Enrolled}, nil
}

// IssuerAt waits out the fleet's quota of enrolments a second, as a joining host does.
func IssuerAt(ca caapi.Client) Issuer {
	return func(ctx context.Context, request caapi.IssueRequest) (caapi.Grant, error) {
		backoff := retry.Backoff{Min: 100 * time.Millisecond, Max: time.Second}
		for began := time.Now(); ; backoff.Wait(ctx) {
			grant, err := caapi.Issue.Call(ctx, ca, request)
			if !errors.Is(err, caapi.ErrBusy) || time.Since(began) > time.Minute {
				return grant, err
			}
		}
	}
}

// Remove takes them off the roster, as if they had left.
func Remove(ctx context.Context, ca caapi.Client, creds []*identity.Credential, done func()) error {
	return each(ctx, len(creds), func(ctx context.Context, i int) error {
		_, err := caapi.Revoke.Call(ctx, ca, caapi.ChangeRequest{Selector: creds[i].Name, Reason: "the benchmark has ended", HandBack: true})
		done()
		return err
	})
}

func each(ctx context.Context, n int, do func(context.Context, int) error) error {
	group, inner := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for i := 0; i < n && inner.Err() == nil; i++ {
		group.Go(func() error { return do(inner, i) })
	}
	return cmp.Or(group.Wait(), ctx.Err())
}
