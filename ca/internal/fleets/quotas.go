package fleets

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/share"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

const (
	minMessages = 100
	maxCount    = 100_000_000
	minBytes    = 1 << 20
	maxBytes    = 1 << 40
)

// checkQuotas refuses a change that makes no sense, or for which NATS would drop what the fleet still needs.
func (s *Service) checkQuotas(ctx context.Context, name string, change record.Quotas) error {
	f := store.Cached[fleet](s.Store, fleetKey(name))
	f.Quotas = change.Or(f.Quotas)
	q := f.Quotas.OrDefaults()
	counts := []int{q.Minions, q.Connections, q.Enrolments, q.Jobs, q.Requests, q.Messages}
	if slices.Min(counts) < 1 || slices.Max(counts) > maxCount {
		return refusal.New("to stop a fleet, suspend it", "a quota must be from 1 to %d", maxCount)
	}
	if min(q.InFlight, q.Stored) < minBytes || max(q.InFlight, q.Stored) > maxBytes {
		return refusal.New("pass another size", "a quota of bytes must be from 1 MiB to 1 TiB")
	}
	if q.Messages < minMessages {
		return refusal.New("pass a larger quota", "bridges need %d messages a second even when they are idle", minMessages)
	}
	if change.InFlight == 0 && change.Stored == 0 {
		return nil
	}
	wouldLose, err := s.Store.Conn.WouldLose(ctx, name, f.sizes())
	if wouldLose {
		const hint = "pass a larger size, or wait for jobs to expire; `saltgate ca fleet NAME` shows what is used"
		return refusal.New(hint, "the fleet's waiting jobs, or its grains and mine, would not fit")
	}
	return err
}

// MaxRecords bounds a fleet's entries in the roster, and its tokens. The CA keeps both for a while after their end.
func (s *Service) MaxRecords(name string) int {
	return max(5*store.Cached[fleet](s.Store, fleetKey(name)).Quotas.OrDefaults().Minions, 100_000)
}

// joining is the enrolments that this replica has under way.
type joining struct {
	rates share.Rates

	mu     sync.Mutex
	counts map[string]int // by fleet
}

// Reserve checks that the quotas of its fleet let name enrol now. It keeps name's place until done is called.
func (s *Service) Reserve(name identity.Name) (done func(), err error) {
	if !name.Role.InFleet() {
		return func() {}, nil
	}
	members, j := s.Store.Roster, &s.joining
	quotas := store.Cached[fleet](s.Store, fleetKey(name.Fleet)).Quotas.OrDefaults()
	if isAllowed := j.rates.Of(name.Fleet, quotas.Enrolments, record.Burst).Allow(); !isAllowed {
		return nil, api.TooFast(s.Refuse(name.Fleet, record.EnrolmentsQuota))
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	entries, minions := members.CountEntries(name.Fleet)
	state := members.Member(name).State
	needsPlace := name.Role == identity.Minion && (state == "" || state == record.Revoked)
	if most := s.MaxRecords(name.Fleet); state == "" && entries >= most {
		_ = s.Refuse(name.Fleet, record.MinionsQuota) // the refusal says more
		return nil, refusal.New("an admin can raise --max-minions, or run `saltgate ca purge`",
			"the fleet %s has %d entries in the roster, counting those that are gone", name.Fleet, most)
	}
	if !needsPlace {
		return func() {}, nil
	}
	if minions >= quotas.Minions {
		return nil, refusal.Of(s.Refuse(name.Fleet, record.MinionsQuota))
	}
	if minions+j.counts[name.Fleet] >= quotas.Minions { // one of those may yet fail, or be counted twice
		return nil, api.TooFast(record.MinionsQuota.Exceeded(name.Fleet))
	}
	if j.counts == nil {
		j.counts = map[string]int{}
	}
	j.counts[name.Fleet]++
	return func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.counts[name.Fleet]--
	}, nil
}

// shutOutFor is how long a fleet that has flooded NATS is kept out of it.
const shutOutFor = time.Minute

func (f fleet) isShutOut() bool { return time.Now().Before(f.ShutOutUntil) }

// ShutOut has NATS refuse a fleet's bridges for a while. It reports false if that is so already.
func (s *Service) ShutOut(ctx context.Context, name string) (isNew bool, err error) {
	if s.Store.Roster.Manifest(name).Version == 0 || s.Store.Roster.CheckLogins(name) != nil {
		return false, nil
	}
	_, err = s.reconcile(ctx, name, func(f *fleet) error {
		isNew = !f.isShutOut() && f.State == ""
		if isNew {
			f.ShutOutUntil = time.Now().Add(shutOutFor)
		}
		return nil
	})
	return isNew && err == nil, err
}
