package uplink

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/minionshim/internal/clock"
	"github.com/saltgate/saltgate/minionshim/internal/state"
)

// avoidFor is how long a bridge that failed a request is the last choice.
const avoidFor = 10 * time.Second

// View is what the shim knows of its fleet: the manifest, which the CA signed,
// and the live bridges, which are only a gateway's word.
type View struct {
	Clock clock.Clock

	dir     string // "" keeps the manifest in memory
	self    identity.Name
	trust   *identity.Trust
	changed wake.Signal

	mu        sync.Mutex
	manifest  record.Record[record.Manifest]
	link      *Link
	connected time.Time // since when there has been a link without a break
	problem   error     // why there is none
	live      []wire.Bridge
	listed    *Link // has said which are live
	lastUp    map[string]time.Time
	failed    map[string]time.Time
}

// NewView returns a view that keeps the manifest in memory.
func NewView(cred *identity.Credential) *View {
	return &View{self: cred.Name, trust: cred.Trust, lastUp: map[string]time.Time{}, failed: map[string]time.Time{}}
}

// OpenView starts from the manifest in dir. Unless readOnly, it keeps each new one there.
func OpenView(dir string, cred *identity.Credential, readOnly bool) (*View, error) {
	v := NewView(cred)
	if !readOnly {
		v.dir = dir
	}
	path := filepath.Join(dir, state.ManifestFile)
	data, err := os.ReadFile(path)
	if err == nil {
		v.manifest, err = record.Open[record.Manifest](v.trust, record.ManifestKey(v.self.Fleet), data)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New("delete it; the gateway sends a new one", "%s: %w", path, err)
	}
	return v, nil
}

func (v *View) update(change func()) {
	v.mu.Lock()
	change()
	v.mu.Unlock()
	v.changed.Fire()
}

func (v *View) takeManifest(data []byte) error {
	if version := record.Peek(data).Version; version > 0 && version <= v.Manifest().Version { // as at each new connection
		return nil
	}
	m, err := record.Open[record.Manifest](v.trust, record.ManifestKey(v.self.Fleet), data)
	if err != nil {
		return err
	}
	v.update(func() {
		if m.Version > v.manifest.Version {
			v.manifest = m
			if v.dir != "" {
				err = statedir.Write(filepath.Join(v.dir, state.ManifestFile), data, 0o600)
			}
		}
	})
	return err
}

// Manifest returns the newest.
func (v *View) Manifest() record.Record[record.Manifest] {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.manifest
}

// Link returns nil while there is no connection.
func (v *View) Link() *Link {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.link
}

func (v *View) setLink(l *Link, problem error) {
	v.update(func() {
		if v.link == nil {
			v.connected = time.Now()
		}
		v.link, v.problem = l, problem
	})
}

func (v *View) takeBridges(from *Link, live []wire.Bridge) {
	v.update(func() {
		if from != v.link {
			return
		}
		for _, b := range v.live {
			if b.Up {
				v.lastUp[b.ID] = time.Now()
			}
		}
		v.listed = from
		v.live = slices.DeleteFunc(live, func(b wire.Bridge) bool { _, listed := v.manifest.Value.Bridge(b.ID); return !listed })
		old := func(_ string, t time.Time) bool { return time.Since(t) > time.Hour }
		maps.DeleteFunc(v.lastUp, old)
		maps.DeleteFunc(v.failed, old)
	})
}

// Find returns the live bridge with id, or the zero Bridge.
func (v *View) Find(id string) wire.Bridge {
	v.mu.Lock()
	defer v.mu.Unlock()
	i := slices.IndexFunc(v.live, func(b wire.Bridge) bool { return b.ID == id })
	if i < 0 {
		return wire.Bridge{}
	}
	return v.live[i]
}

// DownFor is how long the shim has been able to see that a bridge is not up.
func (v *View) DownFor(id string) time.Duration {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.link == nil {
		return 0
	}
	return min(time.Since(v.connected), time.Since(v.lastUp[id]))
}

func (v *View) avoid(id string) { v.update(func() { v.failed[id] = time.Now() }) }

// need says which bridges can take a request.
type need int

const (
	anyBridge   need = iota // the bridge answers it alone
	readyMaster             // its master must
)

// Pick returns the best bridge whose master is ready.
func (v *View) Pick() (wire.Bridge, bool) { return v.pick(readyMaster) }

// Spread reports whether the fleet's masters share their files and pillar.
func (v *View) Spread() bool { return v.Manifest().Value.Spread }

// Changed is closed at the next change.
func (v *View) Changed() <-chan struct{} { return v.changed.Next() }

// pick returns the same bridge for as long as it is the best. The hash spreads a fleet's minions over its bridges.
func (v *View) pick(n need) (wire.Bridge, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	able := slices.DeleteFunc(slices.Clone(v.live), func(b wire.Bridge) bool { return n != anyBridge && !b.Ready })
	if len(able) == 0 || v.link == nil {
		return wire.Bridge{}, false
	}
	rank := func(b wire.Bridge) (rank int) {
		for _, good := range []bool{time.Since(v.failed[b.ID]) > avoidFor, b.Ready, b.Region == v.link.region} {
			rank *= 2
			if good {
				rank++
			}
		}
		return rank
	}
	weight := func(b wire.Bridge) []byte {
		sum := sha256.Sum256([]byte(v.self.ID + "\x00" + b.ID))
		return sum[:]
	}
	return slices.MaxFunc(able, func(a, b wire.Bridge) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), bytes.Compare(weight(a), weight(b)))
	}), true
}

// trouble reports why the link is of no use. The caller holds v.mu.
func (v *View) trouble() error {
	switch stale := v.manifest.Value.Fresh(v.Clock.Guess()); {
	case stale != nil:
		return stale
	case len(v.live) == 0:
		return fault.NoBridge.New("start `saltgate bridge` beside a master; "+CentreHint, "no bridge of the fleet is running")
	case !slices.ContainsFunc(v.live, func(b wire.Bridge) bool { return b.Up }):
		return fault.MasterDown.New(
			"start salt-master; "+CentreHint,
			"no master of the fleet is ready: %d bridge(s) run, and none can use its master",
			len(v.live),
		)
	case !slices.ContainsFunc(v.live, func(b wire.Bridge) bool { return b.Ready }):
		return fault.MasterNotReady.New(CentreHint, "no master of the fleet is ready: each that runs is starting, cordoned or unfit")
	}
	return nil
}

// Await returns once done is true, and asks again at each change.
func (v *View) Await(ctx context.Context, done func() bool) error { return v.changed.Until(ctx, done) }

// HasReadyMaster reports whether Pick would find one.
func (v *View) HasReadyMaster() bool {
	_, ok := v.Pick()
	return ok
}

// HasMaster reports whether any master could send a job now.
func (v *View) HasMaster() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.link != nil && slices.ContainsFunc(v.live, func(b wire.Bridge) bool { return b.Up })
}

// URLs lists where to dial, best first. Those of the enrolment, and those that have worked, stay as a last resort, in case
// the centre has published a wrong one.
func (v *View) URLs(given []string, self *enrol.Keeper) []string {
	return enrol.Unique(given, v.Manifest().Value.URLs, self.Addresses().URLs)
}

// freshManifest returns the manifest to seal a request by.
func (v *View) freshManifest() (record.Manifest, error) {
	manifest, now := v.Manifest(), v.Clock.Now()
	_, isVouched := v.Clock.Vouched()
	if !isVouched && now.Before(record.TimeOf(manifest.Version).Add(-identity.Backdate)) { // any old manifest would look fresh
		return manifest.Value, fault.Clock.New(ClockHint, "this host's clock is behind, and nobody has vouched for the time yet")
	}
	return manifest.Value, manifest.Value.Fresh(now)
}

// State is a View at one moment.
type State struct {
	Link    *Link // nil if there is none
	Bridges []wire.Bridge
	Listed  bool  // the link's gateway has said which bridges are live
	Problem error // why there is no link, or it is of no use
}

// State returns what the shim's status and doctor show.
func (v *View) State() State {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.link == nil {
		return State{Problem: v.problem}
	}
	return State{Link: v.link, Bridges: slices.Clone(v.live), Listed: v.listed == v.link, Problem: v.trouble()}
}
