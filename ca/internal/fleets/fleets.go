// Package fleets keeps each fleet's settings and secrets, and publishes its manifest.
//
// The CA calls ReconcileAll every second. The other methods serve calls, concurrently.
package fleets

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// Service keeps all fleets. Its fields are set before its first use.
type Service struct {
	Store            *store.Store
	StoreKey         seal.Secret
	Addresses        identity.Addresses // of this replica
	ManifestLifetime time.Duration
	KeyRotation      time.Duration
	Replicas         int // of each stream

	Refuse record.Refuser

	streams madeStreams
	joining joining
}

const (
	fleetPrefix      = "ca.fleet."
	defaultJobExpiry = time.Minute
	jobKeyInterval   = time.Minute
	// keepSecrets outlasts the longest job expiry.
	keepSecrets = bus.MaxJobExpiry + 24*time.Hour

	keysLabel seal.Label = "stored keyring"
)

// fleet is all that a fleet's manifest is made from.
type fleet struct {
	State   record.FleetState `msgpack:"state,omitempty"`
	Created time.Time         `msgpack:"created,omitempty"` // zero for one of an earlier release
	Deleted time.Time         `msgpack:"deleted,omitempty"`
	Erased  bool              `msgpack:"erased,omitempty"` // of one that is deleted

	JobExpiry time.Duration `msgpack:"job_expiry"`
	URLs      []string      `msgpack:"urls,omitempty"`
	Spread    bool          `msgpack:"spread,omitempty"`

	ShutOutUntil time.Time     `msgpack:"shut_out_until,omitempty"`
	Quotas       record.Quotas `msgpack:"quotas,omitempty"`
	HistoryBytes int64         `msgpack:"history_bytes,omitempty"`
	Archive      []byte        `msgpack:"archive,omitempty"` // SharingKeys that have left the keyring, under the store key

	Epoch      record.Epoch         `msgpack:"epoch"`
	Keys       []byte               `msgpack:"keys"` // a Keyring, under the store key
	Retired    map[uint32]time.Time `msgpack:"retired,omitempty"`
	Rotated    time.Time            `msgpack:"rotated"`
	JobRotated time.Time            `msgpack:"job_rotated"`
	LastCut    uint64               `msgpack:"cuts"`    // the roster's, when the job key was made
	Holders    []record.Member      `msgpack:"holders"` // the bridges that have the current secret
}

func fleetKey(name string) string { return fleetPrefix + name }

func (f fleet) holds(id string) bool {
	return slices.ContainsFunc(f.Holders, func(m record.Member) bool { return m.Name.ID == id })
}

func (s *Service) keyring(name string, f fleet) (record.Keyring, error) {
	if f.Epoch.Fleet == 0 {
		return record.Keyring{}, nil
	}
	plain, err := s.StoreKey.Derive(keysLabel, []byte(name)).Open(keysLabel, f.Keys)
	if err != nil {
		return nil, fmt.Errorf("the keys of fleet %s are not under this ca/store.key: %w", name, err)
	}
	return pack.Decode[record.Keyring](plain)
}

// nextEpoch follows the clock, so that a CA restored from an old backup never uses a number again for another key.
func nextEpoch(last uint32) uint32 { return max(last+1, uint32(time.Now().Unix())) }

func (s *Service) rotate(name string, f *fleet) error {
	keys, err := s.keyring(name, *f)
	if err != nil {
		return err
	}
	if f.Retired == nil {
		f.Retired = map[uint32]time.Time{}
	}
	f.Rotated = time.Now()
	if f.Epoch.Fleet != 0 {
		f.Retired[f.Epoch.Fleet] = f.Rotated
	}
	f.Epoch.Fleet = nextEpoch(max(f.Epoch.Fleet, s.Store.Roster.Manifest(name).Value.Epoch.Fleet))
	keys[f.Epoch.Fleet] = seal.NewSecret()
	leaving := record.Keyring{}
	for _, epoch := range slices.Sorted(maps.Keys(f.Retired)) {
		isTooMany := len(keys) > record.MaxSecrets
		if isTooMany || time.Since(f.Retired[epoch]) > keepSecrets {
			leaving[epoch] = keys[epoch]
			delete(f.Retired, epoch)
			delete(keys, epoch)
		}
	}
	f.Keys = s.StoreKey.Derive(keysLabel, []byte(name)).Seal(keysLabel, pack.Encode(keys))
	return s.archive(name, f, leaving)
}

// advance brings f in line with the clock and the roster, as member reads it.
func (s *Service) advance(name string, f *fleet, member func(identity.Name) (record.Member, error)) error {
	if f.State == record.FleetDeleted {
		return nil
	}
	isNew := f.Epoch.Fleet == 0 && f.Created.IsZero() && name != identity.DefaultFleet
	if isNew && !slices.Contains(s.Store.Roster.MemberFleets(), name) {
		f.Created = time.Now()
	}
	names := map[identity.Name]bool{}
	for _, m := range append(s.Store.Roster.Select(identity.Name{Role: identity.Bridge, Fleet: name}), f.Holders...) {
		if m.State == record.Active {
			names[m.Name] = true
		}
	}
	var holders []record.Member
	for _, bridge := range slices.SortedFunc(maps.Keys(names), identity.Name.Compare) {
		m, err := member(bridge)
		if err != nil {
			return err
		}
		if m.State == record.Active && m.Box != nil && len(holders) < record.MaxBridges {
			holders = append(holders, record.Member{Name: m.Name, Key: m.Key, State: m.State, Box: m.Box})
		}
	}
	lost := slices.ContainsFunc(f.Holders, func(old record.Member) bool {
		return !slices.ContainsFunc(holders, func(m record.Member) bool { return m.Key.Equal(old.Key) && string(m.Box) == string(old.Box) })
	})
	f.Holders = holders
	// Only a CA that has lost records finds a manifest that is ahead of its fleet.
	published := s.Store.Roster.Manifest(name).Value.Epoch
	isBehind := published.Fleet > f.Epoch.Fleet || published.Job > f.Epoch.Job
	f.Epoch.Job = max(f.Epoch.Job, published.Job)
	if cut := s.Store.Roster.LastCut(name); cut > f.LastCut && time.Since(f.JobRotated) >= jobKeyInterval {
		f.LastCut, f.JobRotated = cut, time.Now()
		f.Epoch.Job = nextEpoch(f.Epoch.Job)
	}
	if f.JobExpiry == 0 {
		f.JobExpiry = defaultJobExpiry
	}
	if lost || isBehind || time.Since(f.Rotated) > s.KeyRotation {
		return s.rotate(name, f)
	}
	return nil
}

// fingerprint leaves out Retired, which packs in any order and changes only with Keys.
func (f fleet) fingerprint() string {
	f.Retired = nil
	return string(pack.Encode(f))
}

// isCurrent reports whether m says what f does, and has most of its life left.
func (s *Service) isCurrent(m record.Manifest, f fleet) bool {
	if f.State == record.FleetDeleted {
		return m.State == f.State || m.Fleet == "" // which has been forgotten
	}
	return m.State == f.State && m.Epoch == f.Epoch && m.JobExpiry == f.JobExpiry && m.Spread == f.Spread && slices.Equal(m.URLs, s.urlsOf(f)) &&
		m.Quotas == f.Quotas && m.ShutOut == f.isShutOut() && time.Until(m.Expires) > s.ManifestLifetime*2/3 &&
		slices.EqualFunc(m.Bridges, f.Holders, func(b record.Bridge, h record.Member) bool { return b.ID == h.Name.ID && b.Key.Equal(h.Key) })
}

// Reconcile creates a fleet or brings it up to date, and publishes its manifest.
func (s *Service) Reconcile(ctx context.Context, name string) error {
	_, err := s.reconcile(ctx, name, nil)
	return err
}

// reconcile creates a fleet or brings it up to date, after change if there is
// one, and publishes its manifest. Each step reads what it depends on after the
// record that it replaces, so a slow replica cannot put a revoked bridge back.
func (s *Service) reconcile(ctx context.Context, name string, change func(*fleet) error) (fleet, error) {
	f, err := store.Update(ctx, s.Store, fleetKey(name), func(f *fleet) error {
		before := f.fingerprint()
		err := s.advance(name, f, func(bridge identity.Name) (record.Member, error) {
			m, err := store.Get[record.Member](ctx, s.Store, record.MemberKey(bridge))
			return m.Value, err
		})
		if err == nil && change != nil {
			err = change(f)
		}
		if err == nil && f.fingerprint() == before {
			return store.ErrUnchanged
		}
		return err
	})
	if err != nil {
		return f, err
	}
	_ = s.makeStreamsOf(ctx, name) // before the manifest, whose readers then look for them; MakeStreams tries again
	_, err = store.Update(ctx, s.Store, record.ManifestKey(name), func(m *record.Manifest) error {
		newest, err := store.Get[fleet](ctx, s.Store, fleetKey(name))
		if err != nil {
			return err
		}
		f := newest.Value
		if s.isCurrent(*m, f) {
			return store.ErrUnchanged
		}
		return s.fill(m, name, f)
	})
	return f, err
}

// fill makes m the manifest of f.
func (s *Service) fill(m *record.Manifest, name string, f fleet) error {
	*m = record.Manifest{Fleet: name, State: f.State}
	if f.State == record.FleetDeleted {
		return nil
	}
	keys, err := s.keyring(name, f)
	if err != nil {
		return err
	}
	m.Expires, m.URLs = time.Now().Add(s.ManifestLifetime), s.urlsOf(f)
	m.JobExpiry, m.Epoch, m.Spread = f.JobExpiry, f.Epoch, f.Spread
	m.Quotas, m.ShutOut = f.Quotas, f.isShutOut()
	s.bindCuts(m)
	return m.SetKeys(keys, f.Holders)
}

func (s *Service) bindCuts(m *record.Manifest) {
	m.CutsAt = time.Now()
	m.Cuts = s.Store.Roster.Cuts(m.Fleet, m.CutsAt)
}

// RebindCuts signs anew each manifest with which the roster no longer agrees, as when a member has been forgotten.
// A bridge that starts waits for that.
func (s *Service) RebindCuts(ctx context.Context) (err error) {
	isBound := func(m record.Manifest) bool {
		return m.Fleet == "" || m.State == record.FleetDeleted || m.Cuts != nil && s.Store.Roster.HasCutsOf(m)
	}
	for _, name := range s.Store.Roster.Fleets() {
		if isBound(s.Store.Roster.Manifest(name).Value) {
			continue
		}
		_, failed := store.Update(ctx, s.Store, record.ManifestKey(name), func(m *record.Manifest) error {
			if isBound(*m) {
				return store.ErrUnchanged
			}
			s.bindCuts(m)
			return nil
		})
		err = errors.Join(err, failed)
	}
	return err
}

// ReconcileAll asks NATS only about the fleets that look out of date from here.
func (s *Service) ReconcileAll(ctx context.Context) (err error) {
	for _, name := range Names(s.Store) {
		f := store.Cached[fleet](s.Store, fleetKey(name))
		if !s.isWanted(name, f) {
			continue
		}
		before := f.fingerprint()
		failed := s.advance(name, &f, func(bridge identity.Name) (record.Member, error) { return s.Store.Roster.Member(bridge), nil })
		if failed != nil || f.fingerprint() != before || !s.isCurrent(s.Store.Roster.Manifest(name).Value, f) {
			_, failed = s.reconcile(ctx, name, nil)
			err = errors.Join(err, failed)
		}
	}
	return err
}

// isWanted is false for a fleet whose name has just been freed, which must not begin again.
func (s *Service) isWanted(name string, f fleet) bool {
	hasRecord := f.Epoch.Fleet != 0 || !f.Created.IsZero() || f.State != ""
	return hasRecord || name == identity.DefaultFleet || slices.Contains(s.Store.Roster.MemberFleets(), name)
}

// RotateAll gives every fleet new keys. A restored CA cannot know which of its old ones had been given up.
func (s *Service) RotateAll(ctx context.Context) (err error) {
	for _, name := range Names(s.Store) {
		_, failed := s.reconcile(ctx, name, func(f *fleet) error {
			if f.State == record.FleetDeleted {
				return nil
			}
			f.Epoch.Job = nextEpoch(f.Epoch.Job)
			return s.rotate(name, f)
		})
		err = errors.Join(err, failed)
	}
	return err
}

// SetBox takes the key to which a bridge wants the fleet's secrets sealed.
func (s *Service) SetBox(ctx context.Context, c *api.Call, req caapi.BoxRequest) (caapi.None, error) {
	if _, _, err := req.Box.Share("probe"); err != nil {
		return caapi.None{}, refusal.New("check that the caller is Saltgate", "that is no X25519 key")
	}
	f := store.Cached[fleet](s.Store, fleetKey(c.Caller.Fleet))
	if len(f.Holders) >= record.MaxBridges && !f.holds(c.Caller.ID) {
		return caapi.None{}, refusal.New("revoke the bridges that are gone", "the fleet has %d bridges, which is the limit", len(f.Holders))
	}
	_, err := store.Update(ctx, s.Store, record.MemberKey(c.Caller), func(m *record.Member) error {
		// The entry may have passed to another key since the caller was checked.
		if err := m.Admit(c.Caller, c.Key()); err != nil {
			return refusal.Of(err)
		}
		if string(m.Box) == string(req.Box) {
			return store.ErrUnchanged
		}
		m.Box = req.Box
		return nil
	})
	if err == nil {
		err = s.Reconcile(ctx, c.Caller.Fleet)
	}
	return caapi.None{}, err
}

// Names lists the fleets that records has anything of, sorted.
func Names(records *store.Store) []string {
	names := append(records.Roster.MemberFleets(), identity.DefaultFleet)
	for _, key := range records.Keys(fleetPrefix) {
		names = append(names, strings.TrimPrefix(key, fleetPrefix))
	}
	slices.Sort(names)
	return slices.Compact(names)
}
