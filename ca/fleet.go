package ca

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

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
	JobExpiry time.Duration `msgpack:"job_expiry"`
	URLs      []string      `msgpack:"urls,omitempty"`
	Spread    bool          `msgpack:"spread,omitempty"`

	Epoch      record.Epoch         `msgpack:"epoch"`
	Keys       []byte               `msgpack:"keys"` // a Keyring, under the store key
	Retired    map[uint32]time.Time `msgpack:"retired,omitempty"`
	Rotated    time.Time            `msgpack:"rotated"`
	JobRotated time.Time            `msgpack:"job_rotated"`
	Cuts       int                  `msgpack:"cuts"`    // the minions' total when the job key was made
	Holders    []record.Member      `msgpack:"holders"` // the bridges that have the current secret
}

func fleetKey(name string) string { return fleetPrefix + name }

func (f fleet) holds(id string) bool {
	return slices.ContainsFunc(f.Holders, func(m record.Member) bool { return m.Name.ID == id })
}

func (s *server) keyring(name string, f fleet) (record.Keyring, error) {
	if f.Epoch.Fleet == 0 {
		return record.Keyring{}, nil
	}
	plain, err := s.storeKey.Derive(keysLabel, []byte(name)).Open(keysLabel, f.Keys)
	if err != nil {
		return nil, fmt.Errorf("the keys of fleet %s are not under this %s: %w", name, storeKeyFile, err)
	}
	return pack.Decode[record.Keyring](plain)
}

func (s *server) rotate(name string, f *fleet) error {
	keys, err := s.keyring(name, *f)
	if err != nil {
		return err
	}
	if f.Retired == nil {
		f.Retired = map[uint32]time.Time{}
	}
	f.Rotated, f.Retired[f.Epoch.Fleet] = time.Now(), time.Now()
	f.Epoch.Fleet++
	keys[f.Epoch.Fleet] = seal.NewSecret()
	maps.DeleteFunc(f.Retired, func(epoch uint32, when time.Time) bool {
		gone := time.Since(when) > keepSecrets || f.Epoch.Fleet-epoch >= record.MaxSecrets
		if gone {
			delete(keys, epoch)
		}
		return gone
	})
	f.Keys = s.storeKey.Derive(keysLabel, []byte(name)).Seal(keysLabel, pack.Encode(keys))
	return nil
}

// advance brings f in line with the clock and the roster, as member reads it.
func (s *server) advance(name string, f *fleet, member func(identity.Name) (record.Member, error)) error {
	names := map[identity.Name]bool{}
	for _, m := range append(s.store.roster.Select(identity.Name{Role: identity.Bridge, Fleet: name}), f.Holders...) {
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
	if cuts := s.store.roster.MinionCuts(name); cuts > f.Cuts && time.Since(f.JobRotated) >= jobKeyInterval {
		f.Cuts, f.JobRotated = cuts, time.Now()
		f.Epoch.Job++
	}
	if f.JobExpiry == 0 {
		f.JobExpiry = defaultJobExpiry
	}
	if lost || time.Since(f.Rotated) > s.KeyRotation {
		return s.rotate(name, f)
	}
	return nil
}

// fingerprint leaves out Retired, which packs in any order and changes only with Keys.
func (f fleet) fingerprint() string {
	f.Retired = nil
	return string(pack.Encode(f))
}

// current reports whether m says what f does, and has most of its life left.
func (s *server) current(m record.Manifest, f fleet) bool {
	return m.Epoch == f.Epoch && m.JobExpiry == f.JobExpiry && m.Spread == f.Spread && slices.Equal(m.URLs, s.urlsOf(f)) &&
		time.Until(m.Expires) > s.ManifestLifetime*2/3 &&
		slices.EqualFunc(m.Bridges, f.Holders, func(b record.Bridge, h record.Member) bool { return b.ID == h.Name.ID && b.Key.Equal(h.Key) })
}

// reconcile creates a fleet or brings it up to date, after change if there is
// one, and publishes its manifest. Each step reads what it depends on after the
// record that it replaces, so a slow replica cannot put a revoked bridge back.
func (s *server) reconcile(ctx context.Context, name string, change func(*fleet) error) (fleet, error) {
	f, err := update(ctx, s.store, fleetKey(name), func(f *fleet) error {
		before := f.fingerprint()
		err := s.advance(name, f, func(bridge identity.Name) (record.Member, error) {
			m, err := get[record.Member](ctx, s.store, record.MemberKey(bridge))
			return m.Value, err
		})
		if err == nil && change != nil {
			err = change(f)
		}
		if err == nil && f.fingerprint() == before {
			return errUnchanged
		}
		return err
	})
	if err != nil {
		return f, err
	}
	_, err = update(ctx, s.store, record.ManifestKey(name), func(m *record.Manifest) error {
		newest, err := get[fleet](ctx, s.store, fleetKey(name))
		if err != nil {
			return err
		}
		f := newest.Value
		if s.current(*m, f) {
			return errUnchanged
		}
		keys, err := s.keyring(name, f)
		if err != nil {
			return err
		}
		*m = record.Manifest{Fleet: name, Expires: time.Now().Add(s.ManifestLifetime), URLs: s.urlsOf(f), JobExpiry: f.JobExpiry, Epoch: f.Epoch}
		m.Spread = f.Spread
		return m.SetKeys(keys, f.Holders)
	})
	return f, err
}

func (s *store) fleetNames() []string {
	names := append(s.roster.MemberFleets(), identity.DefaultFleet)
	for _, key := range s.keys(fleetPrefix) {
		names = append(names, strings.TrimPrefix(key, fleetPrefix))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// reconcileAll asks NATS only about the fleets that look out of date from here.
func (s *server) reconcileAll(ctx context.Context) (err error) {
	for _, name := range s.store.fleetNames() {
		f := cached[fleet](s.store, fleetKey(name))
		before := f.fingerprint()
		failed := s.advance(name, &f, func(bridge identity.Name) (record.Member, error) { return s.store.roster.Member(bridge), nil })
		if failed != nil || f.fingerprint() != before || !s.current(s.store.roster.Manifest(name).Value, f) {
			_, failed = s.reconcile(ctx, name, nil)
			err = errors.Join(err, failed)
		}
	}
	return err
}

func (s *server) describe(name string, f fleet) caapi.Fleet {
	return caapi.Fleet{
		Name: name, JobExpiry: f.JobExpiry.Seconds(), URLs: s.urlsOf(f), FleetEpoch: f.Epoch.Fleet, JobEpoch: f.Epoch.Job,
		SpreadRequests: f.Spread, Rotated: f.Rotated, Expires: s.store.roster.Manifest(name).Value.Expires,
	}
}

func (s *server) fleets(context.Context, *call, caapi.None) ([]caapi.Fleet, error) {
	var all []caapi.Fleet
	for _, name := range s.store.fleetNames() {
		all = append(all, s.describe(name, cached[fleet](s.store, fleetKey(name))))
	}
	return all, nil
}

func (s *server) setFleet(ctx context.Context, c *call, req caapi.FleetRequest) (caapi.Fleet, error) {
	if err := errors.Join(identity.CheckFleet(req.Fleet), checkURLs(req.URLs)); err != nil {
		return caapi.Fleet{}, refused(err)
	}
	if req.JobExpiry != 0 && (req.JobExpiry < time.Second || req.JobExpiry > bus.MaxJobExpiry) {
		return caapi.Fleet{}, refuse("pass a --job-expiry from 1s to 7d", "a job cannot wait for %s", req.JobExpiry)
	}
	if req.Rotate && !slices.Contains(s.store.fleetNames(), req.Fleet) { // or a typo would pass for new keys
		return caapi.Fleet{}, refuse("see `saltgate ca fleet`", "there is no fleet %q", req.Fleet)
	}
	f, err := s.reconcile(ctx, req.Fleet, func(f *fleet) error {
		if req.JobExpiry != 0 {
			f.JobExpiry = req.JobExpiry
		}
		if req.ResetURLs || len(req.URLs) > 0 {
			f.URLs = req.URLs
		}
		if req.SpreadRequests != nil {
			f.Spread = *req.SpreadRequests
		}
		if req.Rotate {
			return s.rotate(req.Fleet, f)
		}
		return nil
	})
	c.audit.Action, c.audit.Name.Fleet = "fleet", req.Fleet
	c.audit.Detail = fmt.Sprintf("job expiry %s, URLs %q, new keys %t, spread requests %t", f.JobExpiry, s.urlsOf(f), req.Rotate, f.Spread)
	return s.describe(req.Fleet, f), err
}
