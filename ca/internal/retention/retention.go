// Package retention forgets the members that are gone, once nothing of theirs can still be valid.
//
// A Service's Run does so by itself, and Purge serves an admin's call beside it.
package retention

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/members"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// maxAtOnce keeps one purge within the time of a call.
const maxAtOnce = 2000

// Service keeps the CA's records from growing for ever. Its fields are set before its first use.
type Service struct {
	Store    *store.Store
	Lifetime func(identity.Role) time.Duration // of a certificate
	Grace    time.Duration
	// OfMember forgets what another component keeps of a member.
	OfMember func(context.Context, identity.Name) error
	// Others each forget their own records that have been of no use for that long.
	Others []func(ctx context.Context, unusedFor time.Duration) error
	Tally  *tally.Tally
}

// Run forgets each member that was removed, was deleted with salt-key or has left, once the grace period of its last certificate is over.
// One that an admin has revoked is kept, as that entry is what stops a rule from admitting it again.
func (s *Service) Run(ctx context.Context) {
	every := min(s.Lifetime(identity.Minion), 10*time.Minute)
	for range retry.Ticks(ctx, every) {
		for ctx.Err() == nil {
			purged, err := s.forget(ctx, caapi.PurgeRequest{}, s.Grace)
			s.Tally.NoteError(ctx, "cannot forget removed members", err)
			if err != nil || purged.Forgotten == 0 {
				break
			}
		}
	}
}

// Purge does not wait out the grace period of those that were removed or have left. It is called again until it forgets none.
func (s *Service) Purge(ctx context.Context, c *api.Call, req caapi.PurgeRequest) (caapi.Purged, error) {
	purged, err := s.forget(ctx, req, 0)
	if purged.Forgotten > 0 {
		c.Audit.Action, c.Audit.Name = "purge", req.Selector
		c.Audit.Detail = fmt.Sprintf("%d forgotten, revoked ones too: %t", purged.Forgotten, req.Revoked)
	}
	return purged, err
}

func (s *Service) forget(ctx context.Context, req caapi.PurgeRequest, grace time.Duration) (caapi.Purged, error) {
	found := s.choose(s.Store.Roster.Each(req.Selector), req.Revoked, grace)
	forgotten, err := s.forgetMembers(ctx, found.due)
	if !found.hasMore {
		for _, forgetOwn := range s.Others {
			err = errors.Join(err, forgetOwn(ctx, grace))
		}
	}
	return caapi.Purged{Forgotten: forgotten, Kept: found.kept, KeptUntil: found.keptUntil}, err
}

// choice divides the members that are gone into those to forget now, and those to keep for a while.
type choice struct {
	due       []record.Member // at most maxAtOnce
	hasMore   bool            // that are due
	kept      int
	keptUntil time.Time
}

func (s *Service) choose(all iter.Seq[record.Member], withRevoked bool, grace time.Duration) (c choice) {
	for m := range all {
		var expires time.Time
		switch {
		case m.State == record.Revoked && m.Exit != "":
			expires = s.lastExpiry(m).Add(grace)
		case m.State == record.Revoked && withRevoked, m.Suspension == record.Deleted:
			expires = s.lastExpiry(m).Add(s.Grace) // until then, a restore that lacked its entry would let it renew
		default:
			continue
		}
		switch {
		case !time.Now().After(expires):
			c.kept++
			if expires.After(c.keptUntil) {
				c.keptUntil = expires
			}
		case len(c.due) < maxAtOnce:
			c.due = append(c.due, m)
		default:
			c.hasMore = true
		}
	}
	return c
}

// lastExpiry is when every certificate of a member that is cut off has expired.
func (s *Service) lastExpiry(m record.Member) time.Time {
	if latest := store.Cached[members.Certificate](s.Store, members.CertificateKey(m.Name)); latest.Expires.After(m.Enrolled) {
		return latest.Expires
	}
	return m.Changed.Add(s.Lifetime(m.Name.Role))
}

func (s *Service) forgetMembers(ctx context.Context, due []record.Member) (int, error) {
	var count atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for _, m := range due {
		group.Go(func() error {
			forgotten, err := s.forgetMember(ctx, m)
			if forgotten {
				count.Add(1)
			}
			return err
		})
	}
	err := group.Wait()
	return int(count.Load()), err
}

// forgetMember takes the entry last, so that a failure is tried again.
func (s *Service) forgetMember(ctx context.Context, gone record.Member) (bool, error) {
	isSame := func(m record.Member) bool { return m.State == gone.State && m.Changed.Equal(gone.Changed) }
	if !isSame(s.Store.Roster.Member(gone.Name)) {
		return false, nil
	}
	_, err := store.Forget(ctx, s.Store, members.CertificateKey(gone.Name), func(record.Record[members.Certificate]) bool { return true })
	if gone.Name.Role == identity.Minion {
		err = errors.Join(err, s.OfMember(ctx, gone.Name), s.Store.Conn.ForgetMinion(ctx, gone.Name.Fleet, gone.Name.ID))
	}
	if err != nil {
		return false, err
	}
	return store.Forget(ctx, s.Store, record.MemberKey(gone.Name), func(r record.Record[record.Member]) bool { return isSame(r.Value) })
}
