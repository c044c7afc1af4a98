package keydir

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
)

const (
	deletionsFile = "deletions.json"
	// salt-key deletes one key at a time. The CA should see them together, to tell a mass deletion.
	deletionsQuiet = 500 * time.Millisecond
	// rosterLag bounds the wait for the roster to show what the CA has done.
	rosterLag = 10 * time.Second
)

// CA is the part of the CA's interface that salt-key's doings go to.
type CA interface {
	Suspend(ctx context.Context, req caapi.SuspendRequest) (caapi.Outcome, error)
	Reinstate(ctx context.Context, ids []string) error
}

type storedDeletions struct {
	statedir.Format
	Minions map[string]time.Time `json:"minions"`
}

func readDeletions(dir string) (map[string]time.Time, error) {
	stored, err := statedir.ReadJSON[storedDeletions](filepath.Join(dir, deletionsFile))
	if errors.Is(err, fs.ErrNotExist) || err == nil && stored.Minions == nil {
		return map[string]time.Time{}, nil
	}
	return stored.Minions, err
}

// TakeEvent takes in an event of the master's, if it is salt-key's of a deletion or a rejection.
func (d *Dir) TakeEvent(event salt.Event) {
	if event.Tag != "salt/key" {
		return
	}
	data, _ := salt.ParseMap(event.Data) // an unreadable one has no act
	if slices.Contains([]string{"delete", "reject", "rejected"}, data.Get("act").Text()) {
		d.keyRemoved(data.Get("id").Text())
	}
}

// keyRemoved counts only if the file has gone, as a minion that connects directly can forge the event.
func (d *Dir) keyRemoved(id string) {
	if identity.CheckID(id) != nil {
		return
	}
	l := lists{d.config.Master().PKIDir, id}
	d.update(func() {
		if d.isOnRecord(id) && !l.has(acceptedList) {
			d.lastEvent = time.Now()
			d.markDeleted(l)
		}
	})
}

// markDeleted is called with mu held.
func (d *Dir) markDeleted(l lists) {
	d.deleting[l.id] = time.Now()
	delete(d.filed, l.id)
	delete(d.missing, l.id)
	if d.holderOf(l.path(rejectedList)) == bridge {
		d.record.Rejected[l.id], d.unsaved = true, true
	}
	d.config.Unfiled(l.id, false) // salt-key has cleared the master's cache itself
	d.changed.Fire()
}

// judgeMissing decides of the keys that have gone with no event: somebody has deleted them, or the master has lost all.
// wasAway says that the bridge has not been there to hear events. The caller holds mu.
func (d *Dir) judgeMissing(conf *saltconf.Master, wasAway bool) {
	var first time.Time
	for id, since := range d.missing {
		l := lists{conf.PKIDir, id}
		switch {
		case !d.deleting[id].IsZero():
			delete(d.missing, id)
		case !d.isOnRecord(id) || l.has(acceptedList):
			delete(d.missing, id)
			d.dirty[id] = true
		case d.holderOf(l.path(rejectedList)) == bridge:
			d.markDeleted(l)
		case first.IsZero() || since.Before(first):
			first = since
		}
	}
	if first.IsZero() || !wasAway && time.Since(first) < settleTime {
		return
	}
	// A master that has run all along has not started empty.
	ranAllAlong := wasAway && !d.record.Started.IsZero() && d.record.Started.Equal(conf.Started())
	deleted := ranAllAlong || d.lastEvent.After(first.Add(-settleTime)) || d.hasAnyOnRecord(conf)
	if deleted {
		for id := range d.missing {
			d.markDeleted(lists{conf.PKIDir, id})
		}
		return
	}
	for id := range d.record.Filed {
		d.dirty[id] = true
	}
	clear(d.record.Filed)
	clear(d.missing)
	d.unsaved = true
}

func (d *Dir) hasAnyOnRecord(conf *saltconf.Master) bool {
	for id := range d.record.Filed {
		if (lists{conf.PKIDir, id}).has(acceptedList) {
			return true
		}
	}
	return false
}

// keepsRejected reports whether l is a key that salt-key has rejected, which stays in its list as on a stock master.
// If salt-key has accepted it again, the CA is told. The caller holds mu.
func (d *Dir) keepsRejected(l lists, m record.Member) bool {
	if !d.record.Rejected[l.id] {
		return false
	}
	if m.State == record.Suspended && d.holderOf(l.path(rejectedList)) == bridge {
		return true
	}
	if m.State == record.Suspended && d.holderOf(l.path(acceptedList)) == bridge {
		d.accepting[l.id] = true
		d.changed.Fire()
		return true
	}
	delete(d.record.Rejected, l.id)
	d.unsaved = true
	return false
}

func (d *Dir) unreported() (deleted map[string]time.Time, accepted []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return maps.Clone(d.deleting), slices.Collect(maps.Keys(d.accepting))
}

func (d *Dir) countUnreported() int {
	deleted, accepted := d.unreported()
	return len(deleted) + len(accepted)
}

func (d *Dir) storeDeletions() error {
	deleted, _ := d.unreported()
	return statedir.WriteJSON(filepath.Join(d.config.StateDir, deletionsFile), storedDeletions{statedir.Current, deleted})
}

// ReportChanges tells the CA what salt-key has done, until ctx ends. The roster must have been read.
func (d *Dir) ReportChanges(ctx context.Context, ca CA) {
	defer func() { // the next run reports what this one could not
		if d.countUnreported() == 0 {
			return
		}
		if err := d.storeDeletions(); err != nil {
			d.config.Tally.Note("deleted keys wait for the CA", err)
		}
	}()
	backoff := retry.Backoff{Min: time.Second, Max: 15 * time.Second}
	for range d.changed.Whenever(ctx, func() bool { return d.countUnreported() > 0 }) {
		var err error
		for count := 0; count < d.countUnreported(); {
			count = d.countUnreported()
			err = d.storeDeletions()
			retry.Sleep(ctx, deletionsQuiet)
		}
		deleted, accepted := d.unreported()
		err = errors.Join(err, d.suspend(ctx, ca, deleted), d.reinstate(ctx, ca, accepted), d.storeDeletions())
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			backoff.Reset()
			continue
		}
		d.config.Tally.Note("deleted keys wait for the CA", err)
		backoff.Wait(ctx)
	}
}

func (d *Dir) suspend(ctx context.Context, ca CA, deleted map[string]time.Time) error {
	// A host that was enrolled or restored since is not the one that was meant.
	isMeant := func(id string) bool {
		m := d.config.Roster.Minion(id)
		isCutNow := m.State == record.Active || m.State == record.Suspended && d.isRejected(id)
		return isCutNow && m.Changed.Before(deleted[id].Add(time.Minute))
	}
	for ids := range slices.Chunk(slices.Sorted(maps.Keys(deleted)), caapi.MaxSuspend) {
		meant := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !isMeant(id) })
		rejected := slices.DeleteFunc(slices.Clone(meant), func(id string) bool { return !d.isRejected(id) })
		outcome, err := ca.Suspend(ctx, caapi.SuspendRequest{IDs: meant, Rejected: rejected})
		if err != nil {
			return err
		}
		if outcome.Deletion != "" {
			d.config.Tally.Note("many keys were deleted", fault.New("`saltgate ca deletions --dismiss "+outcome.Deletion+"` lets them all back",
				"%d more minions are cut off", len(meant)))
		}
		d.awaitRoster(ctx, meant, record.Active)
		d.update(func() {
			for _, id := range ids {
				delete(d.deleting, id)
				d.dirty[id] = true
			}
		})
	}
	return nil
}

func (d *Dir) isRejected(id string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.record.Rejected[id]
}

func (d *Dir) reinstate(ctx context.Context, ca CA, accepted []string) error {
	for ids := range slices.Chunk(accepted, caapi.MaxSuspend) {
		if err := ca.Reinstate(ctx, ids); err != nil {
			return err
		}
		d.awaitRoster(ctx, ids, record.Suspended)
		d.update(func() {
			for _, id := range ids {
				delete(d.accepting, id)
			}
		})
	}
	return nil
}

// awaitRoster waits until none of ids is in the old state any more.
func (d *Dir) awaitRoster(ctx context.Context, ids []string, old record.State) {
	ctx, cancel := context.WithTimeout(ctx, rosterLag)
	defer cancel()
	_ = d.changed.Until(ctx, func() bool { // if the roster lags, the change is reported again
		return !slices.ContainsFunc(ids, func(id string) bool { return d.config.Roster.Minion(id).State == old })
	})
}
