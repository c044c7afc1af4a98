package bridge

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/bus"
	"github.com/saltgate/saltgate/internal/fault"
	"github.com/saltgate/saltgate/internal/identity"
	"github.com/saltgate/saltgate/internal/message"
	"github.com/saltgate/saltgate/internal/record"
	"github.com/saltgate/saltgate/internal/retry"
	"github.com/saltgate/saltgate/internal/wake"
)

const (
	maxStoredFacts = 1000 << 10 // sealed, within one NATS message
	// Shims send theirs again each day. Those of hosts that are away are sealed
	// anew before their key is retired.
	resealAfter = 3 * 24 * time.Hour
	ownMineWait = 2 * time.Second
)

type factKey struct {
	minion string
	topic  message.Topic
}

type fact struct {
	bus.StoredFacts
	seq    uint64
	stored time.Time
}

// facts is the fleet's grains and mine, sealed, and which of them the master has.
type facts struct {
	changed wake.Signal

	mu      sync.Mutex
	all     map[factKey]fact
	queue   []factKey // to be compared with what the master has
	queued  map[factKey]bool
	failed  map[factKey]bool // to be tried again later
	seeded  seeded
	pillars map[string][sha256.Size]byte // of the last that each minion got here
	unsaved bool
	saved   bool // the list has been written, so its loss means that of the cache
	live    bool // the stream has been read to its end
	warm    bool
}

func newFacts() *facts {
	return &facts{all: map[factKey]fact{}, queued: map[factKey]bool{}, failed: map[factKey]bool{}, seeded: seeded{}, pillars: map[string][sha256.Size]byte{}}
}

func (f *facts) update(change func()) {
	f.mu.Lock()
	change()
	f.mu.Unlock()
	f.changed.Fire()
}

func (f *facts) enqueue(key factKey) {
	if _, known := f.all[key]; known && !f.queued[key] {
		f.queued[key], f.queue = true, append(f.queue, key)
	}
}

// retry looks again at the facts of a minion whose key has been filed.
func (f *facts) retry(id string) {
	f.update(func() {
		for _, topic := range message.Topics() {
			f.enqueue(factKey{id, topic})
		}
	})
}

// forget notes that the master no longer has a minion's facts.
func (f *facts) forget(id string) {
	f.update(func() {
		f.unsaved = f.unsaved || f.seeded[id] != nil
		delete(f.seeded, id)
		delete(f.pillars, id)
	})
}

func (f *facts) isWarm() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.warm
}

// check holds back a request that a cold master would answer with part of the
// mine, which a state would take for the whole.
func (f *facts) check(cmd string) error {
	if cmd == "_mine_get" && !f.isWarm() {
		return errors.New("its master is still being given the fleet's mine")
	}
	return nil
}

func (f *facts) version(key factKey) uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.seeded[key.minion][key.topic].Version
}

func (b *bridge) readFacts(ctx context.Context) {
	f := b.facts
	b.conn.Tail(ctx, bus.Reader{
		Stream: bus.FactsStream, Filter: bus.AllFacts(b.name.Fleet),
		Live: func(live bool) { f.update(func() { f.live = live }) },
		Each: func(m bus.Stored) {
			key := factKey{record.Untoken(bus.Part(m.Subject, 3)), message.Topic(bus.Part(m.Subject, 4))}
			if len(m.Data) == 0 { // its minion was removed
				f.update(func() { delete(f.all, key) })
				return
			}
			stored, err := bus.Decode[bus.StoredFacts](m.Data)
			if err != nil {
				b.note("stored grains or mine not taken", err)
				return
			}
			f.update(func() {
				if old := f.all[key]; old.seq != m.Seq || !old.stored.Equal(m.Time) {
					f.all[key] = fact{stored, m.Seq, m.Time}
					f.enqueue(key)
				}
			})
		},
	})
}

func (keys *fleetKeys) sealFacts(signed message.SignedFacts) (bus.StoredFacts, error) {
	epoch := keys.manifest.Value.Epoch.Fleet
	sealed, err := signed.Seal(keys.ring[epoch])
	return bus.StoredFacts{Epoch: epoch, Sealed: sealed}, err
}

func (keys *fleetKeys) openFacts(stored bus.StoredFacts) (message.SignedFacts, error) {
	secret, ok := keys.ring[stored.Epoch]
	if !ok {
		return nil, fmt.Errorf("they are sealed under key %d, which the bridge does not have", stored.Epoch)
	}
	return message.OpenFacts(stored.Sealed, secret)
}

func (b *bridge) checkTopic(said message.Facts) error {
	if said.Topic == message.Resources && b.roster.Member(said.Minion).Mandate != identity.Resources {
		return errors.New("it registers resources, and has no mandate for that")
	}
	return nil
}

// storeFacts shares a minion's facts with all masters, this one included.
func (b *bridge) storeFacts(ctx context.Context, keys *fleetKeys, id string, signed message.SignedFacts) error {
	said, err := signed.Verify(b.minion(id), b.roster.ActiveKey(b.minion(id)))
	if err != nil {
		return err
	}
	if err := b.checkTopic(said); err != nil {
		return err
	}
	stored, err := keys.sealFacts(signed)
	if err != nil {
		return err
	}
	key, f := factKey{id, said.Topic}, b.facts
	if len(stored.Sealed) > maxStoredFacts {
		f.update(func() {
			f.all[key] = fact{StoredFacts: stored}
			f.enqueue(key)
		})
		return fault.New("keep less in it", "its %s takes %d bytes compressed, above the limit of %d, so only this master has it", said.Topic, len(stored.Sealed), maxStoredFacts)
	}
	if err := b.conn.Store(ctx, bus.Facts(b.name.Fleet, id, said.Topic), bus.Encode(stored)); err != nil {
		return master.Untaken(err)
	}
	if said.Topic == message.Mine { // the minion may ask for it next
		ctx, cancel := context.WithTimeout(ctx, ownMineWait)
		defer cancel()
		_ = f.changed.Until(ctx, func() bool { return f.version(key) >= said.Version })
	}
	return nil
}

func (b *bridge) resealFacts(ctx context.Context) {
	for retry.Sleep(ctx, time.Minute+retry.Upto(time.Hour)) {
		b.facts.mu.Lock()
		all := maps.Clone(b.facts.all)
		b.facts.mu.Unlock()
		for key, old := range all {
			keys := b.fleetKeys.Load()
			if keys == nil || old.seq == 0 || old.Epoch >= keys.manifest.Value.Epoch.Fleet || time.Since(old.stored) < resealAfter ||
				b.roster.Member(b.minion(key.minion)).State == record.Revoked {
				continue
			}
			signed, err := keys.openFacts(old.StoredFacts)
			if err != nil {
				continue // seeding has reported it
			}
			stored, err := keys.sealFacts(signed)
			if err == nil {
				err = b.conn.Replace(ctx, bus.Facts(b.name.Fleet, key.minion, key.topic), old.seq, bus.Encode(stored))
			}
			if !errors.Is(err, bus.ErrConflict) {
				b.note("grains or mine not sealed anew", err)
			}
		}
	}
}
