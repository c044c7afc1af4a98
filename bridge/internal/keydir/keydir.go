// Package keydir keeps a master's key directory equal to the roster. It files the bridge's one RSA key as accepted for
// each active minion, and tells the CA what an operator has done there with salt-key.
//
// Run and ReportChanges each take a goroutine. The master's client calls Holder and AnyID from any.
package keydir

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
)

// ErrNoMinion means that the bridge has no id to speak under.
var ErrNoMinion = errors.New("no minion is enrolled yet")

const userHint = "run the bridge as root or as the master's user"

// Roster is the fleet's minions.
type Roster interface {
	// Minion returns the zero Member for an id that is not on the roster.
	Minion(id string) record.Member
	// Minions returns all ids, with whether each is active.
	Minions() map[string]bool
	IsConnected(id string) bool
	// LastRefused is when a gateway last turned the minion away because it is suspended.
	LastRefused(id string) time.Time
}

// Config says which master to keep.
type Config struct {
	Owner    Owner
	StateDir string // the bridge's own
	Master   func() *saltconf.Master
	Roster   Roster
	Tally    *tally.Tally
	Log      *slog.Logger
	// Filed and Unfiled are called with the Dir's lock held. CutOff says that the id's data must go too.
	Filed   func(id string)
	Unfiled func(id string, cutOff bool)
}

// Dir is one master's key directory.
type Dir struct {
	config  Config
	changed wake.Signal

	mu       sync.Mutex
	key      bridgeKey
	lock     io.Closer // nil unless this bridge has the master
	record   masterRecord
	unsaved  bool
	filed    map[string]bool // seen in place by this process
	lastUsed string
	dirty    map[string]bool      // to be compared with the roster
	missing  map[string]time.Time // on record, and found gone
	onTrial  map[string]bool      // being adopted, so looked at each second
	listed   map[string]bool      // suspended and shown as pending; likewise
	recheck  bool                 // all of them, at once

	deleting  map[string]time.Time // by salt-key; the CA has yet to hear
	accepting map[string]bool      // accepted again on the master; likewise
	lastEvent time.Time            // of a deletion
}

type bridgeKey struct {
	private []byte
	public  []byte
	minion  *salt.Minion
}

// Open reads the bridge's own state, and does not touch the master.
func Open(config Config) (*Dir, error) {
	statedir.DropBlank(config.Log, filepath.Join(config.StateDir, deletionsFile)) // the master's record shows them too
	deleting, err := readDeletions(config.StateDir)
	return &Dir{
		config: config, deleting: deleting, accepting: map[string]bool{},
		filed: map[string]bool{}, dirty: map[string]bool{}, missing: map[string]time.Time{}, onTrial: map[string]bool{},
		listed: map[string]bool{},
	}, err
}

// Close lets another bridge have the master. Call it only once this one reads no more jobs.
func (d *Dir) Close() { d.update(d.unlock) }

func (d *Dir) update(change func()) {
	d.mu.Lock()
	change()
	d.mu.Unlock()
	d.changed.Fire()
}

// Touch has id's key compared with the roster again.
func (d *Dir) Touch(id string) { d.update(func() { d.dirty[id] = true }) }

// Recheck has every key compared, as the master may have started empty.
func (d *Dir) Recheck() { d.update(func() { d.recheck = true }) }

// HasMaster reports whether this bridge, and no other, serves the master.
func (d *Dir) HasMaster() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.lock != nil
}

// AwaitMaster returns once HasMaster is true.
func (d *Dir) AwaitMaster(ctx context.Context) error { return d.changed.Until(ctx, d.HasMaster) }

// PublicKey returns the key that the master has under every enrolled id.
func (d *Dir) PublicKey() []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.key.public
}

// IsFiled reports whether the master has the bridge's key under id.
func (d *Dir) IsFiled(id string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.filed[id]
}

// Used notes that a request may have left something in the master's cache. If the minion was removed meanwhile, that must go too.
func (d *Dir) Used(id string) {
	if !d.IsFiled(id) {
		d.Touch(id)
	}
}

func errForeign(id string) error {
	return fault.New("run `saltgate-shim join` on that host again, which proves that the key is its own; or remove that file with rm",
		"the master has accepted another key for %q, which the bridge leaves alone", id)
}

// Holder returns the key's user if the master has the key under id.
func (d *Dir) Holder(conf *saltconf.Master, id string) (*salt.Minion, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch d.holderOf(lists{conf.PKIDir, id}.path(acceptedList)) {
	case bridge:
		return d.key.minion, nil
	case otherKey:
		return nil, errForeign(id)
	default:
		return nil, errors.New("its key is not filed on this master")
	}
}

// AnyID returns an id under which the key is accepted. It keeps to one while it can, which spares the master sign-ins.
func (d *Dir) AnyID(conf *saltconf.Master) (string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	usable := func(id string) bool {
		l := lists{conf.PKIDir, id}
		return d.filed[id] && d.holderOf(l.path(acceptedList)) == bridge && !l.has(rejectedList) // any rejected key bars an id
	}
	if usable(d.lastUsed) {
		return d.lastUsed, nil
	}
	for id := range d.filed {
		if usable(id) {
			d.lastUsed = id
			return id, nil
		}
	}
	return "", ErrNoMinion
}

// Lend files the key for an id that is not on the roster, until release.
func (d *Dir) Lend(conf *saltconf.Master, id string) (release func(), err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.lock == nil {
		return nil, ErrNoMinion
	}
	l := lists{conf.PKIDir, id}
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if !d.filed[id] {
			_ = d.unfile(l) // or the next start does
		}
	}, d.file(l, time.Time{})
}
