// Package logins keeps the accounts of a NATS cluster equal to the roster, so that its nodes shut out whom the CA has cut off.
//
// One goroutine calls a Service's Refresh.
package logins

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/natsd"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

const editionKey = "ca.logins"

// edition is how replicas agree on the number of what they sign. A higher number comes from a later roster.
type edition struct {
	Number int64  `msgpack:"number"`
	Sum    []byte `msgpack:"sum"` // of the permissions and the revocations
}

// Service signs the accounts. Its exported fields are set before its first use.
type Service struct {
	Store    *store.Store
	Accounts *natsd.Accounts
	Tally    *tally.Tally

	permissions []byte // their sum
	current     atomic.Pointer[natsd.Edition]
}

// Supply gives the nodes what Refresh has signed, until system is closed.
func (s *Service) Supply(system *bus.Conn) error { return s.Accounts.Supply(system, s.current.Load) }

// CheckMigrated reports why the CA may not create streams yet: the nodes may still have to bring in those of an earlier release.
func (s *Service) CheckMigrated(ctx context.Context) error {
	hasServed := len(s.Store.Roster.Fleets()) > 0
	isUpgraded := hasServed && store.Cached[edition](s.Store, editionKey).Number == 0
	return natsd.CheckMigrated(ctx, s.Store.Conn, bus.Record(editionKey), isUpgraded)
}

// Refresh signs the accounts again if the roster or the release has changed them.
func (s *Service) Refresh(ctx context.Context) error {
	if s.permissions == nil {
		bare, err := s.Accounts.Edition(0, nil)
		if err != nil {
			return err
		}
		s.permissions = bare.Sum()
	}
	revoked, leftOut := revocations(s.Store.Roster, natsd.MaxRevocations)
	agreed := store.Cached[edition](s.Store, editionKey)
	if !bytes.Equal(agreed.Sum, s.sumOf(revoked)) {
		var err error
		agreed, err = store.Update(ctx, s.Store, editionKey, func(e *edition) error {
			if err := s.Store.AwaitRoster(ctx); err != nil { // or this could lack a revocation that e has
				return err
			}
			revoked, leftOut = revocations(s.Store.Roster, natsd.MaxRevocations)
			return e.advance(s.sumOf(revoked))
		})
		if err != nil {
			return err
		}
	}
	if current := s.current.Load(); current != nil && current.Number == agreed.Number {
		return nil
	}
	signed, err := s.Accounts.Edition(agreed.Number, revoked)
	if err != nil {
		return err
	}
	s.current.Store(signed)
	if leftOut > 0 {
		s.Tally.Note("a NATS cluster cannot hold every revocation", fault.New("run `saltgate ca purge --revoked`",
			"the oldest %d are left out, of the fleets that have most, and those log in until their certificates expire", leftOut))
	}
	return nil
}

// advance follows the clock, so that nodes also take what a CA signs that was restored from an old backup.
func (e *edition) advance(sum []byte) error {
	if bytes.Equal(e.Sum, sum) {
		return store.ErrUnchanged
	}
	e.Number, e.Sum = max(e.Number+1, time.Now().UnixMilli()), sum
	return nil
}

func (s *Service) sumOf(revoked []natsd.Revocation) []byte {
	sum := sha256.New()
	sum.Write(s.permissions)
	for _, r := range revoked {
		fmt.Fprintln(sum, r.Name, r.Keys)
	}
	return sum.Sum(nil)
}

// revocations returns whom the nodes must shut out. Past the limit, a fleet that revokes without end crowds out only its own.
func revocations(members *roster.Roster, limit int) (revoked []natsd.Revocation, leftOut int) {
	type entry struct {
		natsd.Revocation
		cut  time.Time
		rank int // within its fleet, newest first
	}
	var entries []entry
	for _, role := range []identity.Role{identity.Admin, identity.NATS, identity.Gateway, identity.Bridge} {
		for _, m := range members.Select(identity.Name{Role: role}) {
			keys := m.Cuts
			if m.State != record.Active || members.CheckLogins(m.Name.Fleet) != nil {
				keys = natsd.AllKeys
			}
			if keys > 0 {
				entries = append(entries, entry{Revocation: natsd.Revocation{Name: m.Name, Keys: keys}, cut: cmp.Or(m.LastCut, m.Changed)})
			}
		}
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return b.cut.Compare(a.cut) })
	counts := map[string]int{}
	for i, e := range entries {
		entries[i].rank = counts[e.Name.Fleet]
		counts[e.Name.Fleet]++
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(a.rank, b.rank) })
	for _, e := range entries[:min(len(entries), limit)] {
		revoked = append(revoked, e.Revocation)
	}
	return revoked, len(entries) - len(revoked)
}
