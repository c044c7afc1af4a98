package bridge

import (
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/message"
	"github.com/saltgate/saltgate/internal/retry"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/statedir"
)

const (
	// seededFile lies in the master's cachedir, so that it is lost with what it lists.
	seededFile = "saltgate-seeded.json"
	// retrySeedsEvery is the rest between rounds of the facts that failed.
	retrySeedsEvery = 15 * time.Second
)

// rebuffed is a failure at the master that may be one minion's alone.
type rebuffed struct{ error }

// errOtherKey is routine, as the bridge that sealed the facts had verified them:
// the minion has a new key and will send them again, or the roster is behind.
var errOtherKey = errors.New("they are not signed with the minion's present key")

// seeded is what the master has been given, by minion and topic.
type seeded map[string]map[message.Topic]seed

type seed struct {
	Version   uint64   `json:"version"`
	Signer    uint64   `json:"signer"`              // the start of its key; versions count only under one
	Seq       uint64   `json:"seq,omitempty"`       // in the stream; grains stored again ask for a new pillar
	Functions []string `json:"functions,omitempty"` // of a mine
}

type storedSeeds struct {
	statedir.Format
	Minions seeded `json:"minions"`
}

// applyFacts gives the master one minion's facts at a time, each in its turn
// among the minions' own requests, so a new master is not swamped.
func (b *bridge) applyFacts(ctx context.Context) {
	f := b.facts
	var synced, retried time.Time
	loaded := false
	defer func() {
		if loaded {
			_ = b.syncSeeds(true) // or some are given again
		}
	}()
	for b.health.changed.Until(ctx, func() bool { return b.health.state().up }) == nil && ctx.Err() == nil {
		if time.Since(synced) > 2*time.Second {
			b.note("cannot note which grains the master has", b.syncSeeds(loaded))
			synced, loaded = time.Now(), true
		}
		changed := f.changed.Next()
		key, ok := f.next()
		if !ok {
			if time.Since(retried) > retrySeedsEvery {
				f.retryFailed()
				retried = time.Now()
			}
			select {
			case <-changed:
			case <-time.After(time.Second):
			case <-ctx.Done():
			}
			continue
		}
		b.tryFact(ctx, key)
	}
}

// tryFact gives the master one fact, or arranges another try. One that the master
// rebuffs waits aside, so that it does not keep the master cold.
func (b *bridge) tryFact(ctx context.Context, key factKey) {
	f, up := b.facts, b.health.whileUp()
	err := b.applyFact(ctx, key)
	otherKey := errors.Is(err, errOtherKey)
	if !otherKey {
		b.note("grains or mine not given to the master", err, "minion", key.minion)
	}
	again := master.IsUntaken(err)
	_, aside := errors.AsType[rebuffed](err)
	f.mu.Lock()
	first := !f.failed[key]
	if delete(f.failed, key); aside || otherKey {
		f.failed[key] = true
	}
	f.mu.Unlock()
	if aside && first { // the checks may not have seen yet that the master is down
		again = !retry.Sleep(up, time.Second)
	}
	if again {
		f.update(func() { f.enqueue(key) })
		retry.Sleep(ctx, 250*time.Millisecond)
	}
}

func (f *facts) retryFailed() {
	f.update(func() {
		for key := range f.failed {
			f.enqueue(key)
		}
	})
}

func (f *facts) next() (key factKey, ok bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.queue) == 0 {
		f.warm = f.warm || f.live
		return key, false
	}
	key, f.queue = f.queue[0], f.queue[1:]
	delete(f.queued, key)
	return key, true
}

// syncSeeds loads or saves the list, and starts afresh if the cache was emptied.
func (b *bridge) syncSeeds(loaded bool) error {
	f, path := b.facts, filepath.Join(b.master.Config().CacheDir, seededFile)
	f.mu.Lock()
	defer f.mu.Unlock()
	if !loaded {
		if stored, err := statedir.ReadJSON[storedSeeds](path); err == nil && stored.Minions != nil { // else all are given again
			f.seeded = stored.Minions
		}
		f.unsaved = true
	} else if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && f.saved {
		f.seeded, f.warm, f.unsaved = seeded{}, false, true
		for key := range f.all {
			f.enqueue(key)
		}
	}
	if !f.unsaved {
		return nil
	}
	err := statedir.WriteJSON(path, storedSeeds{statedir.Current, f.seeded})
	f.saved, f.unsaved = err == nil, false
	return err
}

func (b *bridge) applyFact(ctx context.Context, key factKey) error {
	f, name := b.facts, b.minion(key.minion)
	signer, keys := b.roster.ActiveKey(name), b.fleetKeys.Load()
	if signer == nil || !b.keys.isFiled(key.minion) {
		return nil // filing its key brings it up again
	}
	f.mu.Lock()
	stored, had := f.all[key], f.seeded[key.minion][key.topic]
	f.mu.Unlock()
	if stored.Sealed == nil {
		return nil
	}
	if keys == nil || stored.Epoch == keys.manifest.Value.Epoch.Fleet+1 {
		return master.Untaken(errors.New("they are ahead of the manifest"))
	}
	signed, err := keys.openFacts(stored.StoredFacts)
	if err != nil {
		return err
	}
	said, err := signed.Verify(name, signer)
	if err != nil {
		return errOtherKey
	}
	if had.Signer != binary.BigEndian.Uint64(signer[1:]) {
		had = seed{}
	}
	again := key.topic == message.Grains && said.Version == had.Version && stored.seq != had.Seq
	if said.Topic != key.topic || said.Version <= had.Version && !again {
		return nil
	}
	if err := b.checkTopic(said); err != nil {
		return err
	}
	loads, now, err := seedLoads(said, had)
	if now.Signer, now.Seq = binary.BigEndian.Uint64(signer[1:]), stored.seq; err != nil {
		return err
	}
	release, err := b.turns.Turn(ctx, master.Queries, "")
	if err != nil {
		return err
	}
	defer release()
	for _, load := range loads {
		if _, err := b.master.Request(ctx, key.minion, load); err != nil {
			return rebuffed{err}
		}
	}
	f.update(func() {
		if f.seeded[key.minion] == nil {
			f.seeded[key.minion] = map[message.Topic]seed{}
		}
		f.seeded[key.minion][key.topic], f.unsaved = now, true
	})
	return nil
}

// seedLoads returns the requests that take the master from had to said. A mine is
// flushed only to remove a function, as it is empty for a moment.
func seedLoads(said message.Facts, had seed) (loads []salt.Map, now seed, err error) {
	load, err := salt.ParseMap(said.Load)
	whole := map[message.Topic]string{message.Grains: "_pillar", message.Resources: "_register_resources"}[said.Topic]
	if now.Version = said.Version; err != nil || whole != "" {
		return []salt.Map{load.Without("sig", "serial").With("cmd", salt.Str(whole))}, now, err
	}
	mine, err := salt.ParseMap(load.Get("data"))
	for _, entry := range mine {
		now.Functions = append(now.Functions, entry.Key)
	}
	if had.Version == 0 || slices.ContainsFunc(had.Functions, func(name string) bool { return mine.Get(name) == nil }) {
		loads = append(loads, salt.Map{{Key: "cmd", Value: salt.Str("_mine_flush")}})
	}
	if len(mine) > 0 { // with clear set, Salt 3006 and 3007 raise
		loads = append(loads, salt.Map{{Key: "cmd", Value: salt.Str("_mine")}, {Key: "data", Value: mine.Pack()}, {Key: "clear", Value: salt.Bool(false)}})
	}
	return loads, now, err
}
