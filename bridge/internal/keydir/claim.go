package keydir

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/bridge/internal/masterfs"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
)

const (
	keyFile    = "bridge.pem"
	publicFile = "bridge.pub" // by which the master's modules know the bridge's own sign-ins
	lockFile   = "run.lock"
	recordFile = "master.json"
)

// ErrOtherOwner means that the master belongs to another fleet or installation.
var ErrOtherOwner = errors.New("the master belongs to")

const releaseHint = "check --master-config; to give the master to this fleet, stop its bridge and run `saltgate master release`"

// Owner is the fleet that a master belongs to.
type Owner struct {
	Root  string `json:"root"` // the fingerprint
	Realm string `json:"realm"`
	Fleet string `json:"fleet"`
}

// masterRecord is what the bridge keeps with the master. By it, a key that is missing is known to have been deleted.
type masterRecord struct {
	statedir.Format
	Owner   Owner     `json:"owner"` // zero once the master is released
	KeyDir  uint64    `json:"key_dir_inode"`
	Started time.Time `json:"master_started"`
	// Filed has each id under which the key lies, with the time at which the roster admitted it.
	Filed    map[string]time.Time `json:"filed"`
	Rejected map[string]bool      `json:"rejected"` // moved to rejectedList by salt-key
	// Pending has each suspended id that has been listed as pending, with the time up to which its host's tries are dealt with.
	Pending map[string]time.Time `json:"pending"`
}

func ownPath(conf *saltconf.Master, name string) string {
	return filepath.Join(conf.PKIDir, ownDir, name)
}

func readRecord(conf *saltconf.Master) (r masterRecord, err error) {
	text, err := masterfs.ReadFile(ownPath(conf, recordFile))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if !statedir.IsBlank(text) { // without a record the master counts as new
		r, err = statedir.ParseJSON[masterRecord](ownPath(conf, recordFile), text)
	}
	if r.Pending == nil {
		r.Pending = map[string]time.Time{}
	}
	if r.Filed == nil {
		r.Filed = map[string]time.Time{}
	}
	if r.Rejected == nil {
		r.Rejected = map[string]bool{}
	}
	return r, err
}

// saveRecord flushes the keys first, or a power cut could pass for their deletion. The caller holds mu.
func (d *Dir) saveRecord(conf *saltconf.Master) error {
	if !d.unsaved {
		return nil
	}
	if err := masterfs.Sync(conf.KeyDir); err != nil {
		return err
	}
	d.record.Format = statedir.Current
	err := masterfs.WriteJSON(ownPath(conf, recordFile), d.record)
	d.unsaved = err != nil
	return fault.WithHint(err, userHint)
}

// claim takes the master for this bridge, since two would publish each job twice.
// It reports whether the master is new to this process.
func (d *Dir) claim(conf *saltconf.Master) (isNew bool, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	text, err := masterfs.ReadFile(ownPath(conf, keyFile))
	if d.lock != nil && err == nil && bytes.Equal(text, d.key.private) {
		return false, nil
	}
	d.unlock()
	if err := d.takeOverMaster(conf); err != nil {
		d.unlock()
		return false, err
	}
	d.changed.Fire()
	return true, nil
}

func (d *Dir) unlock() {
	if d.lock != nil {
		d.lock.Close()
	}
	d.lock = nil
	clear(d.filed)
	clear(d.missing)
}

func (d *Dir) takeOverMaster(conf *saltconf.Master) (err error) {
	if _, err := os.Stat(conf.KeyDir); err != nil {
		return fault.New(master.DownHint, "the master has no key directory yet: %w", err)
	}
	// Before the lock too, so that the refusal has its reason while the owner's bridge runs.
	if err := d.loadRecord(conf); err != nil {
		return err
	}
	d.lock, err = lockMaster(conf)
	if err != nil {
		return err
	}
	if err := d.loadRecord(conf); err != nil {
		return err
	}
	if err := d.loadKey(conf); err != nil {
		return err
	}
	if old, _ := masterfs.ReadFile(ownPath(conf, publicFile)); !bytes.Equal(old, d.key.public) {
		if err := masterfs.WriteFile(ownPath(conf, publicFile), d.key.public, 0o644); err != nil {
			return fault.WithHint(err, userHint)
		}
	}
	if d.record.Format == (statedir.Format{}) && d.servesOtherFleet(conf) {
		return fault.New(
			releaseHint,
			"%w another fleet: a bridge has filed keys there, and none is of a minion of %q",
			ErrOtherOwner, d.config.Owner.Fleet,
		)
	}
	if d.record.Owner == (Owner{}) { // the last owner's minions have left data here
		for id := range d.record.Filed {
			d.config.Unfiled(id, true)
		}
		clear(d.record.Filed)
	}
	d.record.Owner, d.unsaved = d.config.Owner, true
	return d.saveRecord(conf)
}

func lockMaster(conf *saltconf.Master) (io.Closer, error) {
	dir := filepath.Join(conf.PKIDir, ownDir)
	if err := masterfs.MkdirAll(dir, 0o700); err != nil {
		return nil, fault.WithHint(err, userHint)
	}
	// An earlier release left all of this root's. The lock goes by descriptor, so any that stays does no harm.
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		_ = masterfs.Own(path)
		return nil
	})
	lock, err := masterfs.Lock(filepath.Join(dir, lockFile))
	if errors.Is(err, masterfs.ErrLocked) {
		return nil, fault.New("a master has one bridge; this one takes over when that one stops", "another bridge serves this master")
	}
	return lock, fault.WithHint(err, userHint)
}

func (d *Dir) loadRecord(conf *saltconf.Master) (err error) {
	d.record, err = readRecord(conf)
	if err != nil {
		return err
	}
	owner, self := d.record.Owner, d.config.Owner
	switch {
	case owner == Owner{}, owner == self:
		return nil
	case owner.Root == self.Root && owner.Realm == self.Realm:
		return fault.New(releaseHint, "%w fleet %q, and this bridge to %q", ErrOtherOwner, owner.Fleet, self.Fleet)
	}
	return fault.New(releaseHint, "%w fleet %q of another installation, whose root is %s", ErrOtherOwner, owner.Fleet, owner.Root)
}

// servesOtherFleet goes by the keys, for a master whose bridge kept no record.
func (d *Dir) servesOtherFleet(conf *saltconf.Master) bool {
	ids := d.idsWithKey(conf)
	return len(ids) > 0 && !slices.ContainsFunc(ids, func(id string) bool { return d.config.Roster.Minion(id).State != "" })
}

func (d *Dir) idsWithKey(conf *saltconf.Master) (ids []string) {
	entries, _ := os.ReadDir(conf.KeyDir) // the next scan reports that
	for _, entry := range entries {
		if entry.Name() != master.BridgeID && d.holderOf(filepath.Join(conf.KeyDir, entry.Name())) == bridge {
			ids = append(ids, entry.Name())
		}
	}
	return ids
}

func (d *Dir) loadKey(conf *saltconf.Master) error {
	path := ownPath(conf, keyFile)
	text, err := masterfs.ReadFile(path)
	isBlank := err == nil && statedir.IsBlank(text)
	if isBlank {
		d.config.Log.Warn("an empty state file is made anew", "file", path)
		d.dropOrphanedKeys(conf)
	}
	if errors.Is(err, fs.ErrNotExist) || isBlank {
		text, err = d.key.private, nil // key files that were made from it may still be there
		if text == nil {
			text, err = salt.NewRSAKey()
		}
		if err == nil {
			err = masterfs.WriteFile(path, text, 0o600)
		}
	}
	if err != nil {
		return fault.WithHint(err, userHint)
	}
	key, err := salt.ParsePrivateKey(text)
	if err != nil {
		return fault.New("restore it; or delete it, and with rm the key files that were made from it", "%s: %w", path, err)
	}
	var algos salt.Algos
	if conf.FIPS {
		algos = salt.Algos{Enc: "OAEP-SHA224", Sig: "PKCS1v15-SHA224"}
	}
	d.key = bridgeKey{text, salt.PublicPEM(&key.PublicKey), salt.NewMinion(key, algos)}
	return nil
}

// dropOrphanedKeys removes the files that were made from a key which is lost. It is no identity: only this master knew it.
func (d *Dir) dropOrphanedKeys(conf *saltconf.Master) {
	for id := range d.record.Filed {
		l := lists{conf.PKIDir, id}
		if !l.holds(acceptedList, d.config.Roster.Minion(id).Origin.Finger) {
			_ = masterfs.Remove(l.path(acceptedList)) // or filing the new key says what is in its way
		}
	}
	clear(d.record.Filed)
}

// Release frees a master for another fleet. It removes the keys that bridges have filed, and cuts nobody off.
func Release(conf *saltconf.Master) error {
	key, err := masterfs.ReadFile(ownPath(conf, keyFile))
	if err != nil {
		return fault.New("check --master-config", "no bridge has served this master: %w", err)
	}
	if statedir.IsBlank(key) {
		return fault.New("start the master's bridge once, which makes it anew", "%s is empty", ownPath(conf, keyFile))
	}
	lock, err := lockMaster(conf)
	if err != nil {
		return fault.New("stop the master's bridge first", "%s", err)
	}
	defer lock.Close()
	d := &Dir{}
	d.record, err = readRecord(conf)
	if err != nil {
		return err
	}
	if err := d.loadKey(conf); err != nil {
		return err
	}
	ids := d.idsWithKey(conf)
	for _, id := range ids {
		d.record.Filed[id] = time.Time{}
	}
	// The record goes first, or the old owner could take the missing keys for deletions.
	d.record.Owner, d.unsaved = Owner{}, true
	err = d.saveRecord(conf)
	for _, id := range ids {
		if err == nil {
			err = d.unfile(lists{conf.PKIDir, id})
		}
	}
	return err
}
