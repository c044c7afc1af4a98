package miniondata

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/masterfs"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/message"
)

const (
	// seededFile lies in the master's cachedir, so that it is lost with what it lists.
	seededFile = "saltgate-seeded.json"
	saveEvery  = 2 * time.Second
	// maxFlushed bounds one call, however many minions have gone while the master could not flush.
	maxFlushed = 1000
)

// cacheRecord is what the master has been given.
type cacheRecord struct {
	statedir.Format
	Minions map[string]map[message.Topic]seed `json:"minions"`
	Started time.Time                         `json:"master_started,omitzero"` // when this was last compared with its cache

	loaded, unsaved bool
	saved           time.Time // zero unless the file has been written
	flushAfter      time.Time // set by a flush that has failed
}

type seed struct {
	Version   uint64   `json:"version"`
	Signer    uint64   `json:"signer"`              // the start of its key; versions count only under one
	Functions []string `json:"functions,omitempty"` // of a mine
	Refreshes uint64   `json:"refreshes,omitempty"` // as in the marks
	Cleared   []Bank   `json:"cleared,omitempty"`
	Again     bool     `json:"-"` // its pillar is being rendered a second time
}

func (c *cacheRecord) set(id string, topic message.Topic, now seed) {
	if c.Minions[id] == nil {
		c.Minions[id] = map[message.Topic]seed{}
	}
	c.unsaved = c.unsaved || !reflect.DeepEqual(c.Minions[id][topic], now)
	c.Minions[id][topic] = now
}

func (c *cacheRecord) change(id string, topic message.Topic, change func(*seed)) {
	if now, ok := c.Minions[id][topic]; ok {
		change(&now)
		c.set(id, topic, now)
	}
}

// skipRefresh spares the master the render that it has just made itself.
func (c *cacheRecord) skipRefresh(id string, count uint64) {
	c.change(id, message.Grains, func(s *seed) { s.Refreshes = count })
}

func (c *cacheRecord) forget(id string) {
	c.unsaved = c.unsaved || c.Minions[id] != nil
	delete(c.Minions, id)
}

func (c *cacheRecord) hasMine() bool {
	for _, seeds := range c.Minions {
		if len(seeds[message.Mine].Functions) > 0 {
			return true
		}
	}
	return false
}

// keepOnly forgets what the master's cache does not hold.
func (c *cacheRecord) keepOnly(inventory map[Bank][]string) {
	slices.Sort(inventory[Grains])
	slices.Sort(inventory[Mine])
	for id, seeds := range c.Minions {
		_, hasGrains := slices.BinarySearch(inventory[Grains], id)
		_, hasMine := slices.BinarySearch(inventory[Mine], id)
		lacksGrains := !hasGrains && !slices.Contains(seeds[message.Grains].Cleared, Grains)
		if lacksGrains || !hasMine && len(seeds[message.Mine].Functions) > 0 {
			c.forget(id)
		}
	}
}

func (s *Seeder) recordPath() string { return filepath.Join(s.master.Config().CacheDir, seededFile) }

// checkCache notices a master that has lost some of its cache: it was emptied, or given a new Salt or cache driver.
func (s *Seeder) checkCache(ctx context.Context) {
	started := s.master.Config().Started()
	_, err := os.Stat(s.recordPath())
	var restarted, hasSeeds, isDue bool
	s.mu.Lock()
	switch {
	case !s.cache.loaded:
		s.loadRecord()
	case errors.Is(err, fs.ErrNotExist) && !s.cache.saved.IsZero():
		clear(s.cache.Minions)
		s.cache.saved = time.Time{}
		s.startOver()
	}
	restarted, hasSeeds, isDue = !s.cache.Started.Equal(started), len(s.cache.Minions) > 0, time.Since(s.cache.saved) > saveEvery
	s.mu.Unlock()
	// An inventory would take what an operator has cleared for lost, and have it given again.
	if restarted && len(s.pendingClears()) == 0 {
		s.takeInventory(ctx, started, hasSeeds)
	}
	if isDue {
		s.note(ctx, "cannot note which grains the master has", s.saveRecord())
	}
}

func (s *Seeder) takeInventory(ctx context.Context, started time.Time, hasSeeds bool) {
	var inventory map[Bank][]string
	if hasSeeds {
		var err error
		inventory, err = s.master.Inventory(ctx)
		if ctx.Err() != nil {
			return
		}
		s.note(ctx, "the master is given all grains and mine again", err)
	}
	s.update(func() {
		s.cache.keepOnly(inventory)
		s.cache.Started = started
		s.startOver()
	})
}

// loadRecord is called with mu held. Without the file, all is given again.
func (s *Seeder) loadRecord() {
	if stored, err := masterfs.ReadJSON[cacheRecord](s.recordPath()); err == nil && stored.Minions != nil {
		s.cache.Minions, s.cache.Started = stored.Minions, stored.Started
	}
	for id := range s.flushes {
		s.cache.forget(id)
	}
	s.cache.loaded, s.cache.unsaved = true, true
}

// startOver compares every minion with the master again. The caller holds mu.
func (s *Seeder) startOver() {
	s.whole, s.cache.unsaved = false, true
	for _, id := range s.copy.ids() {
		s.addAll(id)
	}
}

func (s *Seeder) saveRecord() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.cache.unsaved {
		return nil
	}
	s.cache.Format = statedir.Current
	if err := masterfs.WriteJSON(s.recordPath(), s.cache); err != nil {
		return err
	}
	s.cache.saved, s.cache.unsaved = time.Now(), false
	return nil
}

// takeFlushes returns the flushes of minions that no worker has. The caller must flush them.
func (s *Seeder) takeFlushes() map[string][]Bank {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().Before(s.cache.flushAfter) {
		return nil
	}
	banks := map[string][]Bank{}
	for id := range s.flushes {
		if len(banks) == maxFlushed {
			s.cache.flushAfter = time.Time{}
			break
		}
		if !s.queue.busy[id] {
			banks[id], s.queue.busy[id] = s.flushes[id], true
			delete(s.flushes, id)
			s.cache.flushAfter = time.Now().Add(time.Second) // removals that follow share one call
		}
	}
	return banks
}

func (s *Seeder) flush(ctx context.Context, banks map[string][]Bank) {
	err := s.master.Flush(ctx, banks)
	for id := range banks {
		if slices.Contains(banks[id], Mine) && err == nil { // the minion is gone, and so go its uploads
			err = masterfs.RemoveAll(filepath.Join(s.master.Config().CacheDir, "minions", id))
		}
	}
	s.note(ctx, "minions' data stays in the master's cache for now", err)
	s.update(func() {
		if err != nil {
			s.cache.flushAfter = time.Now().Add(retryEvery)
		}
		for id, flushed := range banks {
			delete(s.queue.busy, id)
			s.afterFlush(id, flushed, err == nil)
		}
	})
}

// afterFlush is called with mu held. The minion may have come back meanwhile, or refreshed its pillar.
func (s *Seeder) afterFlush(id string, flushed []Bank, ok bool) {
	switch {
	case !ok && s.flushes[id] == nil:
		s.flushes[id] = flushed
	case ok && slices.Contains(flushed, Mine):
		s.cache.forget(id)
		s.addAll(id)
	case ok:
		s.cache.change(id, message.Grains, func(now *seed) { now.Cleared = flushed })
		s.addAll(id)
	}
}
