package minionshim

import (
	"bytes"
	"cmp"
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
)

// shunFor is how long a bridge that failed a request is the last choice.
const shunFor = 10 * time.Second

// view is what the shim knows of its fleet: the manifest, which the CA signed,
// and the live bridges, which are only a gateway's word.
type view struct {
	dir     string // "" keeps the manifest in memory
	self    identity.Name
	trust   *identity.Trust
	changed wake.Signal

	mu        sync.Mutex
	manifest  record.Record[record.Manifest]
	link      *link
	connected time.Time // since when there has been a link without a break
	problem   error     // why there is none
	live      []wire.Bridge
	listed    *link // has said which are live
	lastUp    map[string]time.Time
	shunned   map[string]time.Time
}

func newView(dir string, cred *identity.Credential) *view {
	return &view{dir: dir, self: cred.Name, trust: cred.Trust, lastUp: map[string]time.Time{}, shunned: map[string]time.Time{}}
}

func openView(dir string, cred *identity.Credential) (*view, error) {
	v := newView(dir, cred)
	path := filepath.Join(dir, manifestFile)
	data, err := os.ReadFile(path)
	if err == nil {
		v.manifest, err = record.Open[record.Manifest](v.trust, record.ManifestKey(v.self.Fleet), data)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New("delete it; the gateway sends a new one", "%s: %w", path, err)
	}
	return v, nil
}

func (v *view) update(change func()) {
	v.mu.Lock()
	change()
	v.mu.Unlock()
	v.changed.Fire()
}

func (v *view) takeManifest(data []byte) error {
	if _, version := record.Peek(data); version > 0 && version <= v.current().Version { // as at each new connection
		return nil
	}
	m, err := record.Open[record.Manifest](v.trust, record.ManifestKey(v.self.Fleet), data)
	if err != nil {
		return err
	}
	v.update(func() {
		if m.Version > v.manifest.Version {
			if v.manifest = m; v.dir != "" {
				err = statedir.Write(filepath.Join(v.dir, manifestFile), data, 0o600)
			}
		}
	})
	return err
}

func (v *view) current() record.Record[record.Manifest] {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.manifest
}

func (v *view) currentLink() *link {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.link
}

func (v *view) setLink(l *link, problem error) {
	v.update(func() {
		if v.link == nil {
			v.connected = time.Now()
		}
		v.link, v.problem = l, problem
	})
}

func (v *view) takeBridges(from *link, live []wire.Bridge) {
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
		maps.DeleteFunc(v.shunned, old)
	})
}

// Find returns the live bridge with id, or the zero Bridge.
func (v *view) Find(id string) wire.Bridge {
	v.mu.Lock()
	defer v.mu.Unlock()
	i := slices.IndexFunc(v.live, func(b wire.Bridge) bool { return b.ID == id })
	if i < 0 {
		return wire.Bridge{}
	}
	return v.live[i]
}

// DownFor is how long the shim has been able to see that a bridge is not up.
func (v *view) DownFor(id string) time.Duration {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.link == nil {
		return 0
	}
	return min(time.Since(v.connected), time.Since(v.lastUp[id]))
}

func (v *view) shun(id string) { v.update(func() { v.shunned[id] = time.Now() }) }

// need says which bridges can take a request.
type need int

const (
	anyBridge   need = iota // the bridge answers it alone
	readyMaster             // its master must
)

// Pick returns the best bridge whose master is ready.
func (v *view) Pick() (wire.Bridge, bool) { return v.pick(readyMaster) }

// Spread reports whether the fleet's masters share their files and pillar.
func (v *view) Spread() bool { return v.current().Value.Spread }

// Changed is closed at the next change.
func (v *view) Changed() <-chan struct{} { return v.changed.Next() }

// pick returns the same bridge for as long as it is the best. The hash spreads a fleet's minions over its bridges.
func (v *view) pick(n need) (wire.Bridge, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	able := slices.DeleteFunc(slices.Clone(v.live), func(b wire.Bridge) bool { return n != anyBridge && !b.Ready })
	if len(able) == 0 || v.link == nil {
		return wire.Bridge{}, false
	}
	rank := func(b wire.Bridge) (rank int) {
		for _, good := range []bool{time.Since(v.shunned[b.ID]) > shunFor, b.Ready, b.Region == v.link.region} {
			if rank *= 2; good {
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
