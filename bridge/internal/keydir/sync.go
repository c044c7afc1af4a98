package keydir

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/masterfs"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
)

const (
	// settleTime lets salt-key's events arrive, and lets a wipe of the whole directory end.
	settleTime  = 3 * time.Second
	rescanEvery = time.Minute
	// Each key that is filed touches the directory, so a scan is followed by a rest this many times as long.
	scanRest = 30
	// Each pass writes the record of all keys, so while hosts come and go it is followed by a rest too.
	restPerKey = 50 * time.Microsecond
)

// scans says when the directory was last listed.
type scans struct{ listed, modified, restUntil time.Time }

// Run keeps the keys equal to the roster, which must have been read, and reports each outcome.
// It ends with ctx, or with ErrOtherOwner.
func (d *Dir) Run(ctx context.Context, report func(error)) error {
	var last scans
	for ctx.Err() == nil {
		changed := d.changed.Next()
		err := d.sync(d.config.Master(), &last)
		if errors.Is(err, ErrOtherOwner) {
			return err
		}
		report(err)
		pause := time.Second
		if !d.HasMaster() { // jobs are lost until it has
			pause = 50 * time.Millisecond
		}
		rest := min(time.Duration(d.countOnRecord())*restPerKey, pause)
		retry.Sleep(ctx, rest)
		wake.Within(ctx, changed, pause-rest)
	}
	return nil
}

func (d *Dir) countOnRecord() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.record.Filed)
}

func (d *Dir) sync(conf *saltconf.Master, last *scans) error {
	isNew, err := d.claim(conf)
	if err != nil {
		return err
	}
	info, err := os.Stat(conf.KeyDir)
	if err != nil {
		return err
	}
	var all bool
	d.mu.Lock()
	all, d.recheck = d.recheck || isNew, false
	d.noticeNewDirectory(info)
	d.mu.Unlock()
	touched := !info.ModTime().Equal(last.modified) && time.Now().After(last.restUntil)
	if all || touched || time.Since(last.listed) > rescanEvery {
		last.listed, last.modified = time.Now(), info.ModTime()
		if err := d.scan(conf, all); err != nil {
			return err
		}
		last.restUntil = time.Now().Add(scanRest * time.Since(last.listed))
	}
	for _, id := range d.due(conf, isNew) {
		if err := d.syncID(conf, id, false); err != nil {
			d.config.Tally.Note("key file not kept", err)
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if started := conf.Started(); !started.Equal(d.record.Started) {
		d.record.Started, d.unsaved = started, true
	}
	return d.saveRecord(conf)
}

// noticeNewDirectory forgets what was filed in another. The caller holds mu.
func (d *Dir) noticeNewDirectory(info fs.FileInfo) {
	if masterfs.Inode(info) == d.record.KeyDir {
		return
	}
	for id := range d.record.Filed {
		d.dirty[id] = true
	}
	clear(d.record.Filed)
	clear(d.missing)
	d.record.KeyDir, d.unsaved = masterfs.Inode(info), true
}

// scan finds the ids that need a look. With all, that is every one.
func (d *Dir) scan(conf *saltconf.Master, all bool) error {
	entries, err := os.ReadDir(conf.KeyDir)
	if err != nil {
		return err
	}
	members := d.config.Roster.Minions()
	d.mu.Lock()
	defer d.mu.Unlock()
	present := map[string]bool{}
	for _, entry := range entries {
		present[entry.Name()] = true
		if all {
			d.dirty[entry.Name()] = true
		}
	}
	for id, active := range members {
		switch {
		case !present[id] && d.isOnRecord(id):
			d.missing[id] = cmp.Or(d.missing[id], time.Now())
		case all, !d.filed[id] && (present[id] || active):
			d.dirty[id] = true
		}
	}
	return nil
}

// isOnRecord reports whether a key was filed for the host that id now stands for. The caller holds mu.
func (d *Dir) isOnRecord(id string) bool {
	admitted, filed := d.record.Filed[id]
	m := d.config.Roster.Minion(id)
	return filed && m.State == record.Active && m.Changed.Equal(admitted)
}

// due returns the ids to compare with the roster now.
func (d *Dir) due(conf *saltconf.Master, wasAway bool) []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.judgeMissing(conf, wasAway)
	maps.Copy(d.dirty, d.onTrial)
	maps.Copy(d.dirty, d.listed)
	ids := slices.Collect(maps.Keys(d.dirty))
	clear(d.dirty)
	return ids
}

// HeardFrom takes an adopted minion's key over at its shim's first request, which
// may come ahead of the gateway's word that it is connected.
func (d *Dir) HeardFrom(id string) error {
	d.mu.Lock()
	waits := d.onTrial[id] && !d.filed[id]
	d.mu.Unlock()
	if !waits {
		return nil
	}
	return d.syncID(d.config.Master(), id, true)
}

// syncID makes one id's files agree with the roster.
func (d *Dir) syncID(conf *saltconf.Master, id string, heard bool) error {
	l, m := lists{conf.PKIDir, id}, d.config.Roster.Minion(id)
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.lock == nil:
		return nil
	case m.State != record.Active || m.Lapsed():
		return d.remove(conf, l, m)
	case !d.deleting[id].IsZero():
		return nil
	case d.isOnRecord(id) && !l.has(acceptedList):
		d.missing[id] = cmp.Or(d.missing[id], time.Now())
		return nil
	}
	return d.admit(l, m, heard)
}

// admit files the key of an active minion. The caller holds mu.
func (d *Dir) admit(l lists, m record.Member, heard bool) (err error) {
	wasFiled := d.filed[l.id]
	if d.isReplaced(l.id, m) {
		d.config.Unfiled(l.id, true)
		wasFiled = false
	}
	delete(d.filed, l.id)
	delete(d.onTrial, l.id)
	delete(d.listed, l.id)
	d.setShown(l.id, time.Time{})
	if !m.Trial.IsZero() {
		d.onTrial[l.id] = true
	}
	switch {
	case !l.holds(acceptedList, m.Origin.Finger):
		l.drop(deniedList, m.Origin.Finger) // from its last sign-in as a direct minion
		err = d.file(l, m.Changed)
	case m.Trial.IsZero() || heard || d.config.Roster.IsConnected(l.id):
		err = d.takeOver(l, m)
	default: // its own key stays for now, and salt-key may delete that too
		d.putOnRecord(l.id, m)
		return nil
	}
	if err != nil {
		return err
	}
	d.filed[l.id] = true
	d.putOnRecord(l.id, m)
	if !wasFiled {
		d.config.Filed(l.id)
	}
	return nil
}

// isReplaced reports whether id has been enrolled anew since its key was filed, so that the master has another host's data.
func (d *Dir) isReplaced(id string, m record.Member) bool {
	admitted, filed := d.record.Filed[id]
	return filed && m.Enrolled.After(admitted)
}

func (d *Dir) putOnRecord(id string, m record.Member) {
	if !d.isOnRecord(id) || d.record.Rejected[id] {
		d.record.Filed[id], d.unsaved = m.Changed, true
		delete(d.record.Rejected, id)
	}
}

// remove takes the key of a minion that is not active off the master. The caller holds mu.
func (d *Dir) remove(conf *saltconf.Master, l lists, m record.Member) error {
	delete(d.filed, l.id)
	delete(d.missing, l.id)
	delete(d.onTrial, l.id)
	if _, onRecord := d.record.Filed[l.id]; onRecord {
		delete(d.record.Filed, l.id)
		d.unsaved = true
	}
	if d.keepsRejected(l, m) {
		delete(d.listed, l.id)
		d.config.Unfiled(l.id, true)
		return nil
	}
	wasListed := d.listed[l.id]
	if d.showsPending(conf, l, m) {
		if !wasListed {
			d.config.Unfiled(l.id, true)
		}
		return nil
	}
	if err := d.handBack(l, m); err != nil {
		d.dirty[l.id] = true // to try again
		return err
	}
	// One that is merely absent may be back once NATS has been refilled, and one with a key of its own connects directly.
	isDirect := d.holderOf(l.path(acceptedList)) == otherKey
	d.config.Unfiled(l.id, m.State != "" && !isDirect)
	return d.unfile(l)
}
