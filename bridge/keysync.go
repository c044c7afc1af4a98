package bridge

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/record"
	"github.com/saltgate/saltgate/internal/saltconf"
)

const (
	// A key that vanishes is filed again after this, unless salt-key has owned up.
	refileAfter = 3 * time.Second
	rescanEvery = time.Minute
	// Each key that is filed touches the directory, so a scan is followed by a rest this many times as long.
	scanRest = 30
)

// keepKeyFiles keeps the master's key list equal to the roster.
func (b *bridge) keepKeyFiles(ctx context.Context) {
	k := b.keys
	defer k.update(func() { k.release() })
	if b.health.changed.Until(ctx, b.health.rosterRead) != nil {
		return
	}
	var listed, modified, rested time.Time
	for ctx.Err() == nil {
		changed, conf := k.changed.Next(), b.master.Config()
		fresh, err := k.claim(conf)
		if err == nil {
			info, _ := os.Stat(conf.KeyDir)
			touched := info != nil && !info.ModTime().Equal(modified)
			if all := k.takeRecheck() || fresh; all || touched && time.Now().After(rested) || time.Since(listed) > rescanEvery {
				if listed = time.Now(); info != nil {
					modified = info.ModTime()
				}
				err = b.scanKeys(conf, all)
				rested = time.Now().Add(scanRest * time.Since(listed))
			}
			b.fileKeys(conf)
		}
		b.health.set(checkKeys, err)
		select {
		case <-changed:
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
	}
}

func (k *keyFiles) takeRecheck() (recheck bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	recheck, k.recheck = k.recheck, false
	return recheck
}

// scanKeys compares the directory with the roster. With all it reads every file.
func (b *bridge) scanKeys(conf *saltconf.Master, all bool) error {
	entries, err := os.ReadDir(conf.KeyDir)
	if err != nil {
		return err
	}
	there := map[string]bool{}
	for _, entry := range entries {
		there[entry.Name()] = true
	}
	members := b.roster.Minions()
	k := b.keys
	k.mu.Lock()
	defer k.mu.Unlock()
	for id := range there {
		k.dirty[id] = k.dirty[id] || all
	}
	for id, active := range members {
		switch {
		case all, !k.filed[id] && (there[id] || active):
			k.dirty[id] = true
		case k.filed[id] && !there[id] && k.missing[id].IsZero():
			k.missing[id] = time.Now()
		}
	}
	maps.DeleteFunc(k.dirty, func(_ string, dirty bool) bool { return !dirty })
	return nil
}

func (b *bridge) fileKeys(conf *saltconf.Master) {
	k := b.keys
	k.mu.Lock()
	for id, since := range k.missing {
		if time.Since(since) > refileAfter {
			k.dirty[id] = true
		}
	}
	maps.Copy(k.dirty, k.onTrial)
	ids := slices.Collect(maps.Keys(k.dirty))
	clear(k.dirty)
	k.mu.Unlock()
	for _, id := range ids {
		b.note("key file not kept", b.fileKey(conf, id, false))
	}
}

// heardFrom takes an adopted minion's key over at its shim's first request, which
// may come ahead of the gateway's word that it is connected.
func (b *bridge) heardFrom(id string) {
	b.keys.mu.Lock()
	waits := b.keys.onTrial[id] && !b.keys.filed[id]
	b.keys.mu.Unlock()
	if waits {
		b.note("key file not kept", b.fileKey(b.master.Config(), id, true))
	}
}

func (b *bridge) fileKey(conf *saltconf.Master, id string, heard bool) (err error) {
	k, l, m := b.keys, lists{conf.PKIDir, id}, b.roster.Member(b.minion(id))
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.onTrial[id] && m.State == record.Active && !l.has(acceptedList) { // salt-key may be about to own up
		if k.missing[id] = cmp.Or(k.missing[id], time.Now()); time.Since(k.missing[id]) <= refileAfter {
			return nil
		}
	}
	delete(k.missing, id)
	was := k.filed[id]
	delete(k.filed, id)
	if m.State != record.Active || m.Lapsed() {
		delete(k.onTrial, id)
		b.master.Forget(id)
		b.facts.forget(id)
		if m.Origin.By == record.Adopted {
			if err := k.handBack(l, m); err != nil {
				k.missing[id] = time.Now() // to try again
				return err
			}
		}
		return k.unfile(conf, id, m.State != "")
	}
	if k.onTrial[id] = true; m.Trial.IsZero() {
		delete(k.onTrial, id)
	}
	switch own := m.Origin.Finger; {
	case !k.deleting[id].IsZero():
		return nil
	case !l.holds(acceptedList, own):
		l.drop(deniedList, own) // from its last sign-in as a direct minion
		err = k.file(conf, id)
	case m.Trial.IsZero() || heard || b.presence.Of(m.Name).Connected:
		err = k.takeOver(l, m)
	default:
		return nil
	}
	if err == nil {
		if k.filed[id] = true; !was {
			b.facts.retry(id)
		}
	}
	return err
}
