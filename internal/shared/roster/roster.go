// Package roster is a running part's copy of the CA's allow-list and manifests.
// It takes only what the CA signed, and never goes back to an older version.
package roster

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/shrink"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// Manifest is a fleet's manifest, verified and as the CA signed it.
type Manifest struct {
	record.Record[record.Manifest]
	Signed []byte
}

// Roster is safe for concurrent use. Its callbacks run after a change is in place, and must be set before the first
// Apply. A member that is forgotten is given to OnMember with only its name.
type Roster struct {
	Trust      *identity.Trust
	OnMember   func(old, now record.Member)
	OnManifest func(Manifest)
	// Archive, if set, gets each record, and bars older ones also after a restart.
	Archive *Archive
	// IsGivenVerified says that whoever calls Apply has checked each record's signature and key.
	IsGivenVerified bool

	mu        sync.RWMutex
	members   shrink.Map[identity.Name, *entry]
	parts     map[identity.Name]bool // the members that are no minions
	manifests map[string]Manifest
	fleets    map[string]fleetSummary // of those that have a member
}

type fleetSummary struct {
	members int
	minions int // that are not revoked
	active  Count
	lastCut uint64
	cut     shrink.Map[identity.Name, struct{}] // the members of which a key has lost its standing
}

// Count is of a fleet's members.
type Count struct{ All, Minions, Bridges int }

func (c *Count) add(m record.Member, n int) {
	if m.State != record.Active {
		return
	}
	c.All += n
	switch m.Name.Role {
	case identity.Minion:
		c.Minions += n
	case identity.Bridge:
		c.Bridges += n
	}
}

// places is how many of its fleet's quota of minions m takes.
func places(m record.Member) int {
	if m.Name.Role == identity.Minion && (m.State == record.Active || m.State == record.Suspended) {
		return 1
	}
	return 0
}

// New returns an empty roster.
func New(trust *identity.Trust) *Roster {
	return &Roster{
		Trust: trust, OnMember: func(_, _ record.Member) {}, OnManifest: func(Manifest) {},
		manifests: map[string]Manifest{},
		parts:     map[identity.Name]bool{}, fleets: map[string]fleetSummary{},
	}
}

// Reader returns the reader that keeps r up to date for one fleet, or bus.Any.
func (r *Roster) Reader(fleet string, refused *tally.Tally, live func(bool)) bus.Reader {
	sweep := func(stored map[string]bool) {
		r.sweep(stored)
		if r.Archive != nil {
			r.Archive.sweep(stored)
		}
	}
	return newReader(fleet, r.Apply, sweep, refused, live)
}

func newReader(
	fleet string, apply func(key string, data []byte) error, sweep func(stored map[string]bool), refused *tally.Tally, live func(bool),
) bus.Reader {
	stored := map[string]bool{} // the keys so far; nil once all have been read
	each := func(m bus.Stored) {
		key := bus.KeyOf(m.Subject)
		if stored != nil {
			stored[key] = true
		}
		if err := apply(key, m.Data); err != nil {
			refused.Note("roster record refused", fault.WithHint(err, "unless NATS was just restored, somebody is writing to it who should not"))
		}
	}
	setLive := func(isLive bool) {
		if isLive {
			sweep(stored)
			stored = nil
		} else {
			stored = map[string]bool{}
		}
		if live != nil {
			live(isLive)
		}
	}
	return bus.Reader{Stream: bus.RosterStream, Filter: bus.Roster(fleet), Live: setLive, Each: each}
}

// sweep drops the members that the CA has forgotten while this part was away. A member with no entry is refused too.
func (r *Roster) sweep(stored map[string]bool) {
	var gone []record.Member
	r.mu.RLock()
	for name, e := range r.members.All() {
		if m := e.member(name); m.State != record.Active && !stored[record.MemberKey(name)] {
			gone = append(gone, m)
		}
	}
	r.mu.RUnlock()
	for _, m := range gone {
		r.forget(m.Name)
		r.OnMember(m, record.Member{Name: m.Name})
	}
}

// Apply takes in one record. It may not be called concurrently with itself.
func (r *Roster) Apply(key string, data []byte) (err error) {
	version, seen := record.Peek(data).Version, r.versionOf(key)
	if version == seen && seen > 0 {
		return nil
	}
	if r.Archive != nil {
		seen = max(seen, r.Archive.version(key))
	}
	switch {
	case version < seen && version > 0:
		return rolledBack(key, seen, version)
	case IsManifestKey(key):
		err = r.applyManifest(key, data)
	default:
		err = r.applyMember(key, data)
	}
	if err == nil && r.Archive != nil {
		r.Archive.add(data)
	}
	return err
}

// versionOf returns that of the record under key, or 0.
func (r *Roster) versionOf(key string) uint64 {
	r.mu.RLock()
	defer r.mu.RUnlock()
	parts := strings.Split(key, ".")
	switch {
	case len(parts) == 3 && key == record.ManifestKey(parts[1]):
		return r.manifests[parts[1]].Version
	case len(parts) != 4:
		return 0
	}
	name := identity.Name{Role: identity.Role(parts[2]), Fleet: parts[1], ID: record.Untoken(parts[3])}
	e := r.members.Get(name)
	if e == nil || key != record.MemberKey(name) {
		return 0
	}
	return e.version
}

func rolledBack(key string, from, to uint64) error {
	return fmt.Errorf("record %.400q was rolled back from version %d to %d", key, from, to)
}

// IsManifestKey reports whether a key of the roster is a manifest's, and not a member's.
func IsManifestKey(key string) bool {
	return strings.HasSuffix(key, ".manifest") && strings.Count(key, ".") == 2
}

func (r *Roster) applyManifest(key string, data []byte) error {
	rec, err := open[record.Manifest](r, key, data)
	if err != nil {
		return err
	}
	if key != record.ManifestKey(rec.Value.Fleet) {
		return fmt.Errorf("record %.400q is not a fleet's manifest", key)
	}
	if rec.Gone {
		r.forgetManifest(rec.Value.Fleet)
		return nil
	}
	m := Manifest{rec, data}
	r.mu.Lock()
	r.manifests[rec.Value.Fleet] = m
	r.mu.Unlock()
	r.OnManifest(m)
	return nil
}

func (r *Roster) forgetManifest(fleet string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.manifests, fleet)
}

func open[T any](r *Roster, key string, data []byte) (record.Record[T], error) {
	if r.IsGivenVerified {
		return record.Reopen[T](data)
	}
	return record.Open[T](r.Trust, key, data)
}

func (r *Roster) openMember(key string, data []byte) (record.Record[record.Member], error) {
	rec, err := open[record.Member](r, key, data)
	// The CA signs other records too, and versions count only within a key.
	if err == nil && key != record.MemberKey(rec.Value.Name) {
		err = fmt.Errorf("record %.400q is not a member's", key)
	}
	return rec, err
}

func (r *Roster) applyMember(key string, data []byte) error {
	rec, err := r.openMember(key, data)
	if err != nil {
		return err
	}
	name := rec.Value.Name
	old := r.Member(name)
	switch {
	case !rec.Gone:
		r.put(old, rec)
		r.OnMember(old, rec.Value)
	case old.State != "":
		r.forget(name)
		r.OnMember(old, record.Member{Name: name})
	}
	return nil
}

func (r *Roster) put(old record.Member, rec record.Record[record.Member]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	name := interned(rec.Value.Name)
	r.members.Put(name, newEntry(rec.Version, rec.Value))
	if name.Role != identity.Minion {
		r.parts[name] = true
	}
	if !name.Role.InFleet() {
		return
	}
	summary := r.fleets[name.Fleet]
	if old.State == "" {
		summary.members++
	}
	if rec.Value.Cuts > 0 {
		summary.cut.Put(name, struct{}{})
	}
	summary.minions += places(rec.Value) - places(old)
	summary.active.add(old, -1)
	summary.active.add(rec.Value, 1)
	if name.Role == identity.Minion && rec.Value.Cuts > old.Cuts {
		summary.lastCut = max(summary.lastCut, rec.Version)
	}
	r.fleets[name.Fleet] = summary
}

// forget takes a member that the roster has.
func (r *Roster) forget(name identity.Name) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.members.Get(name).member(name)
	summary := r.fleets[name.Fleet]
	summary.members--
	summary.minions -= places(old)
	summary.active.add(old, -1)
	summary.cut.Delete(name, shrink.Same)
	r.members.Delete(name, cloneEntry)
	delete(r.parts, name)
	r.fleets[name.Fleet] = summary
	if summary.members <= 0 {
		delete(r.fleets, name.Fleet)
	}
}

// Member returns name's entry, or the zero Member.
func (r *Roster) Member(name identity.Name) record.Member {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.members.Get(name).member(name)
}

// Has reports whether name has an entry.
func (r *Roster) Has(name identity.Name) bool { return r.Member(name).State != "" }

// ActiveKey returns name's key if it is active, and nil otherwise.
func (r *Roster) ActiveKey(name identity.Name) seal.PublicKey {
	if m := r.Member(name); m.State == record.Active {
		return m.Key
	}
	return nil
}

// Select returns the members that match, in order. An empty field matches all.
func (r *Roster) Select(match identity.Name) []record.Member { return slices.Collect(r.Each(match)) }

// Each yields what Select returns, in a small part of the memory. The loop's body may call the roster.
func (r *Roster) Each(match identity.Name) iter.Seq[record.Member] {
	return func(yield func(record.Member) bool) {
		found := r.find(match)
		slices.SortFunc(found, func(a, b namedEntry) int { return a.name.Compare(b.name) })
		for _, f := range found {
			if !yield(f.entry.member(f.name)) {
				return
			}
		}
	}
}

type namedEntry struct {
	name  identity.Name
	entry *entry
}

func (r *Roster) find(match identity.Name) (found []namedEntry) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	names := r.members.Keys()
	switch {
	case r.members.Get(match) != nil && match.Fleet != "": // a whole name matches no other
		names = slices.Values([]identity.Name{match})
	case match.Role != "" && match.Role != identity.Minion: // each enrolment looks for its fleet's bridges
		names = maps.Keys(r.parts)
	}
	for name := range names {
		if name.Matches(match) {
			found = append(found, namedEntry{name, r.members.Get(name)})
		}
	}
	return found
}

// MinionIDs returns those of one fleet, in any state and in no order.
func (r *Roster) MinionIDs(fleet string) (ids []string) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for name := range r.members.Keys() {
		if name.Role == identity.Minion && name.Fleet == fleet {
			ids = append(ids, name.ID)
		}
	}
	return ids
}

// Minions returns the ids of all minions, with whether each is active. It is for a
// roster of one fleet.
func (r *Roster) Minions() map[string]bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	ids := make(map[string]bool, r.members.Len())
	for name, e := range r.members.All() {
		if name.Role == identity.Minion {
			ids[name.ID] = e.member(name).State == record.Active
		}
	}
	return ids
}

// Manifest returns a fleet's manifest. Its Version is 0 if there is none.
func (r *Roster) Manifest(fleet string) Manifest {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.manifests[fleet]
}

// CheckFleet reports why a fleet is not served, if it is suspended or deleted.
func (r *Roster) CheckFleet(fleet string) error { return r.Manifest(fleet).Value.State.Check(fleet) }

// CheckLogins reports why NATS refuses the bridges of a fleet.
func (r *Roster) CheckLogins(fleet string) error {
	if r.Manifest(fleet).Value.ShutOut {
		return record.MessagesQuota.Exceeded(fleet)
	}
	return r.CheckFleet(fleet)
}

// Fleets returns the names of the fleets, in order.
func (r *Roster) Fleets() []string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Sorted(maps.Keys(r.manifests))
}

// MemberFleets returns the fleets that have a member, with a manifest or not.
func (r *Roster) MemberFleets() []string {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Collect(maps.Keys(r.fleets))
}

// CountActive counts a fleet's active members.
func (r *Roster) CountActive(fleet string) Count {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.fleets[fleet].active
}

// CountEntries counts a fleet's members in any state, and its minions that are not revoked.
func (r *Roster) CountEntries(fleet string) (all, minions int) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.fleets[fleet].members, r.fleets[fleet].minions
}

// LastCut is the version of the latest record by which a key of one of the fleet's minions lost its standing.
func (r *Roster) LastCut(fleet string) uint64 {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.fleets[fleet].lastCut
}

// Cuts sums up how often each of a fleet's members had lost a key's standing by that time. Two rosters agree on it unless
// one lacks such a change, or has a member that the other has forgotten, or that has been cut off twice since.
func (r *Roster) Cuts(fleet string, at time.Time) []byte {
	r.mu.RLock()
	defer r.mu.RUnlock()
	sum := sha256.New()
	summary := r.fleets[fleet]
	for _, name := range slices.SortedFunc(summary.cut.Keys(), identity.Name.Compare) {
		m := r.members.Get(name).member(name)
		if m.LastCut.After(at) {
			m.Cuts--
		}
		if m.Cuts > 0 {
			fmt.Fprintln(sum, record.MemberKey(m.Name), m.Cuts)
		}
	}
	return sum.Sum(nil)
}

// HasCutsOf reports whether the roster has each revocation that a manifest knows of. An earlier release's knows of none.
func (r *Roster) HasCutsOf(m record.Manifest) bool {
	return m.Cuts == nil || bytes.Equal(m.Cuts, r.Cuts(m.Fleet, m.CutsAt))
}

// Speaker returns the minion whose shim speaks for name: name itself, or its deltaproxy.
// It is the zero Member unless both are active.
func (r *Roster) Speaker(name identity.Name) record.Member {
	m := r.Member(name)
	if m.State == record.Active && m.Parent != "" {
		m = r.Member(identity.NewName(identity.Minion, name.Fleet, m.Parent))
		if m.Mandate != identity.Proxies {
			return record.Member{}
		}
	}
	if m.State != record.Active {
		return record.Member{}
	}
	return m
}
