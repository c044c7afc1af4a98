package miniondata

import (
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
)

const (
	// retryEvery is the rest between rounds of what the master has failed on.
	retryEvery = 15 * time.Second
	// catchUpWait bounds how long a request waits for a change to reach the master.
	catchUpWait = 2 * time.Second
)

// Master is the way to the master's cache.
type Master interface {
	Config() *saltconf.Master
	// Request waits for its turn among the minions' own, so a new master is not swamped.
	Request(ctx context.Context, id string, load salt.Map) (salt.Value, error)
	// Flush and Inventory go through the master's cache driver.
	Flush(ctx context.Context, banks map[string][]Bank) error
	Inventory(ctx context.Context) (map[Bank][]string, error)
	IsFiled(id string) bool
	// WhileUp returns a context that ends when the master is down, or has ended.
	WhileUp() context.Context
}

// Seeder keeps one master's cache equal to the fleet's copy. It is safe for concurrent use.
type Seeder struct {
	copy    *Copy
	master  Master
	tally   *tally.Tally
	changed wake.Signal

	mu        sync.Mutex
	cache     cacheRecord
	queue     queue
	tries     map[task]int  // in a row, of mines that the master has not answered
	failed    map[task]bool // to be tried again later
	flushes   map[string][]Bank
	pillars   map[string][sha256.Size]byte // of the last that the master has rendered for each minion
	resources map[string]string            // the minion that manages each
	// early lists the pillars that were rendered while the master had only a part of the grains.
	early map[string]bool
	whole bool
}

// NewSeeder returns one that must be run.
func NewSeeder(fleet *Copy, to Master, problems *tally.Tally) *Seeder {
	return &Seeder{
		copy: fleet, master: to, tally: problems, cache: cacheRecord{Minions: map[string]map[message.Topic]seed{}}, queue: newQueue(),
		failed: map[task]bool{}, flushes: map[string][]Bank{}, pillars: map[string][sha256.Size]byte{},
		resources: map[string]string{}, early: map[string]bool{}, tries: map[task]int{},
	}
}

func (s *Seeder) update(change func()) {
	s.mu.Lock()
	change()
	s.mu.Unlock()
	s.changed.Fire()
}

// IsWhole reports whether the master has all of the fleet's data. Until then it would take a part of the mine for the whole.
func (s *Seeder) IsWhole() bool {
	started := s.master.Config().Started()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.whole && s.cache.Started.Equal(started)
}

// Changed takes in a new entry of the fleet's copy.
func (s *Seeder) Changed(id string, topic message.Topic) {
	if topic == marksTopic {
		s.Filed(id)
	} else if slices.Contains(message.Topics(), topic) {
		s.update(func() { s.queue.add(task{id, topic}) })
	}
}

// Filed looks at all of a minion's facts, as the master now knows its id.
func (s *Seeder) Filed(id string) { s.update(func() { s.addAll(id) }) }

func (s *Seeder) addAll(id string) {
	for _, topic := range message.Topics() {
		s.queue.add(task{id, topic})
	}
}

// Unfiled notes that the master no longer knows id. The data of one that is cut off ends with it.
func (s *Seeder) Unfiled(id string, cutOff bool) {
	s.update(func() {
		s.cache.forget(id)
		delete(s.pillars, id)
		if cutOff {
			s.flushes[id] = allBanks
			maps.DeleteFunc(s.resources, func(_, manager string) bool { return manager == id })
		}
	})
}

var allBanks = []Bank{Grains, Pillar, Mine}

// ManagerOf returns the minion that manages a resource, or "".
func (s *Seeder) ManagerOf(resource string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.resources[resource]
}

// AwaitMine waits a moment for the master to have that version of a minion's mine, which the minion may ask for next.
func (s *Seeder) AwaitMine(ctx context.Context, id string, version uint64) {
	s.await(ctx, func() bool { return s.cache.Minions[id][message.Mine].Version >= version })
}

// CatchUp waits a moment for the changes of the mine that have reached this bridge so far.
func (s *Seeder) CatchUp(ctx context.Context) {
	s.mu.Lock()
	added := s.queue.minesAdded
	s.mu.Unlock()
	s.await(ctx, func() bool { return s.queue.minesDone >= added || !s.whole })
}

func (s *Seeder) await(ctx context.Context, done func() bool) {
	ctx, cancel := context.WithTimeout(ctx, catchUpWait)
	defer cancel()
	_ = s.changed.Until(ctx, func() bool { // the caller goes on either way
		s.mu.Lock()
		defer s.mu.Unlock()
		return done()
	})
}

// Run seeds the master whenever it is up, until ctx ends. It calls report when IsWhole may have changed.
func (s *Seeder) Run(ctx context.Context, report func()) {
	for range retry.Ticks(ctx, 100*time.Millisecond) {
		up, cancel := context.WithCancel(s.master.WhileUp())
		stop := context.AfterFunc(ctx, cancel)
		if up.Err() == nil {
			s.runWhileUp(up, report)
		}
		stop()
		cancel()
	}
}

func (s *Seeder) runWhileUp(ctx context.Context, report func()) {
	var workers sync.WaitGroup
	defer s.saveRecord() //nolint:errcheck // or some are given again
	defer workers.Wait()
	s.checkCache(ctx)
	for range max(1, s.master.Config().WorkerThreads-1) {
		workers.Go(func() { s.work(ctx) })
	}
	retried := time.Now()
	retry.Every(ctx, 200*time.Millisecond, func() {
		s.checkCache(ctx)
		s.note(ctx, "a clear of the cache has not reached the other masters", s.shareClears(ctx))
		if time.Since(retried) > retryEvery {
			retried = time.Now()
			s.update(s.retryFailed)
		}
		s.update(s.judgeWhole)
		report()
	})
}

func (s *Seeder) retryFailed() {
	for t := range s.failed {
		s.queue.add(t)
	}
	clear(s.failed)
}

// judgeWhole is called with mu held.
func (s *Seeder) judgeWhole() {
	if s.whole || !s.queue.isIdle() || !s.copy.isLive() {
		return
	}
	// A pillar may ask the mine by grain, so those that were rendered before all grains were there are rendered again.
	if len(s.early) > 1 && s.cache.hasMine() {
		for id := range s.early {
			s.cache.set(id, message.Grains, seed{Again: true})
			s.queue.add(task{id, message.Grains})
		}
		clear(s.early)
		return
	}
	clear(s.early)
	s.whole = true
}

func (s *Seeder) work(ctx context.Context) {
	for ctx.Err() == nil {
		changed := s.changed.Next()
		if banks := s.takeFlushes(); len(banks) > 0 {
			s.flush(ctx, banks)
		} else if t, ok := s.takeTask(); ok {
			s.try(ctx, t)
		} else {
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
}

func (s *Seeder) takeTask() (task, bool) {
	live := s.copy.isLive()
	s.mu.Lock()
	defer s.mu.Unlock()
	// A pillar may read the mine, so a new master renders none until it has all of that.
	return s.queue.take(s.whole || live && s.queue.minesDone == s.queue.minesAdded)
}

// try gives the master one minion's facts on one topic, or arranges another try.
func (s *Seeder) try(ctx context.Context, t task) {
	err := s.apply(ctx, t)
	if !errors.Is(err, errOtherKey) {
		s.note(ctx, "grains or mine not given to the master", err, "minion", t.id)
	}
	if err != nil { // the checks may not have seen yet that the master is down
		retry.Sleep(ctx, 250*time.Millisecond)
	}
	s.update(func() {
		s.queue.finish(t)
		tries := s.tries[t] + 1
		delete(s.tries, t)
		switch {
		case mustPrecedeReadiness(t, tries, err):
			s.tries[t] = tries
			s.queue.add(t)
		case err != nil && ctx.Err() != nil:
			s.queue.add(t)
		case err != nil:
			s.failed[t] = true
		}
	})
}

// note reports err unless it only says that the master is down, or the bridge is stopping.
func (s *Seeder) note(ctx context.Context, what string, err error, args ...any) {
	if err != nil && ctx.Err() == nil {
		s.tally.Note(what, err, args...)
	}
}
