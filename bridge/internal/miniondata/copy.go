// Package miniondata gives every master the same grains, pillar, mine and resources.
//
// A Copy is the fleet's: what each shim has signed, sealed in NATS, with marks for what operators have cleared.
// A Seeder keeps one master's cache equal to it. Each has a Run, and the bridge calls both as it serves requests.
package miniondata

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	// partSize fits one NATS message.
	partSize = 1000 << 10
	// Shims send their facts again each day. Those of hosts that are away are sealed anew before their key is retired.
	resealAfter = 3 * 24 * time.Hour
)

// Keys is the fleet's secrets.
type Keys struct {
	Ring    record.Keyring
	Current uint32
}

// Roster is the fleet's minions.
type Roster interface {
	Minion(id string) record.Member
	// Speaker returns the member whose key signs for id, or the zero Member unless id is active.
	Speaker(id string) record.Member
}

// Copy is safe for concurrent use.
type Copy struct {
	fleet   string
	conn    *bus.Conn
	keys    func() Keys // with no Ring until the bridge has them
	roster  Roster
	refuse  record.Refuser
	tally   *tally.Tally
	changed wake.Signal

	mu      sync.Mutex
	entries map[string]map[message.Topic]entry // by minion
	live    bool                               // the stream has been read to its end
}

type entry struct {
	bus.StoredFacts
	seq    uint64
	stored time.Time
}

// NewCopy returns one that must be run.
func NewCopy(fleet string, conn *bus.Conn, keys func() Keys, roster Roster, refuse record.Refuser, problems *tally.Tally) *Copy {
	return &Copy{fleet: fleet, conn: conn, keys: keys, roster: roster, refuse: refuse, tally: problems, entries: map[string]map[message.Topic]entry{}}
}

// Run follows NATS until ctx ends, and calls changed for each new entry.
func (c *Copy) Run(ctx context.Context, changed func(id string, topic message.Topic)) {
	var resealing sync.WaitGroup
	defer resealing.Wait()
	resealing.Go(func() {
		for {
			retry.Sleep(ctx, time.Minute+retry.Upto(time.Hour))
			if ctx.Err() != nil {
				return
			}
			c.resealOld(ctx)
		}
	})
	c.conn.Tail(ctx, bus.Reader{
		Stream: bus.FactsStream.Of(c.fleet), Filter: bus.AllFacts(c.fleet),
		Live: func(live bool) {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.live = live
			c.changed.Fire()
		},
		Each: func(m bus.Stored) {
			id, topic := record.Untoken(bus.Part(m.Subject, 3)), message.Topic(bus.Part(m.Subject, 4))
			if c.take(id, topic, m) {
				changed(id, topic)
			}
		},
	})
}

func (c *Copy) take(id string, topic message.Topic, m bus.Stored) (isNew bool) {
	now := entry{seq: m.Seq, stored: m.Time}
	if len(m.Data) > 0 { // an empty one is what a removal leaves
		var err error
		now.StoredFacts, err = bus.Decode[bus.StoredFacts](m.Data)
		if err != nil {
			c.tally.Note("stored grains or mine not taken", err)
			return false
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[id] == nil {
		c.entries[id] = map[message.Topic]entry{}
	}
	old := c.entries[id][topic]
	c.entries[id][topic] = now
	c.changed.Fire()
	return now.Sealed != nil && (old.seq != now.seq || !old.stored.Equal(now.stored))
}

func (c *Copy) isLive() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.live
}

func (c *Copy) ids() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.entries))
}

func (c *Copy) entriesOf(id string) map[message.Topic]entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.entries[id])
}

// read returns what is stored under a topic, or nil, with its place in the stream.
func (c *Copy) read(id string, topic message.Topic) (plain []byte, seq uint64, err error) {
	entries, keys := c.entriesOf(id), c.keys()
	e := entries[topic]
	if e.Sealed == nil {
		return nil, e.seq, nil
	}
	if keys.Ring == nil || e.Epoch > keys.Current {
		return nil, e.seq, master.Untaken(errors.New("they are ahead of the manifest"))
	}
	secret, ok := keys.Ring[e.Epoch]
	if !ok {
		return nil, e.seq, fmt.Errorf("they are sealed under key %d, which the bridge does not have", e.Epoch)
	}
	sealed := slices.Clone(e.Sealed)
	for _, part := range e.More {
		sealed = append(sealed, entries[part].Sealed...)
	}
	plain, err = message.OpenFacts(sealed, secret)
	return plain, e.seq, err
}

// write stores plain under a topic. With a seq, it does so only if that is still the topic's last message.
func (c *Copy) write(ctx context.Context, id string, topic message.Topic, plain []byte, seq *uint64) error {
	keys := c.keys()
	secret, ok := keys.Ring[keys.Current]
	if !ok {
		return errors.New("the bridge does not have the fleet's key yet")
	}
	sealed, err := message.SignedFacts(plain).Seal(secret)
	if err != nil {
		return err
	}
	old := c.entriesOf(id)[topic]
	parts := slices.Collect(slices.Chunk(sealed, partSize))
	head := bus.StoredFacts{Epoch: keys.Current, Sealed: parts[0]}
	for i, part := range parts[1:] {
		name := partTopic(topic, old.More, i)
		head.More = append(head.More, name)
		if err := c.conn.Store(ctx, bus.Facts(c.fleet, id, name), bus.Encode(bus.StoredFacts{Sealed: part})); err != nil {
			return err
		}
	}
	if seq == nil {
		err = c.conn.Store(ctx, bus.Facts(c.fleet, id, topic), bus.Encode(head))
	} else {
		err = c.conn.Replace(ctx, bus.Facts(c.fleet, id, topic), *seq, bus.Encode(head))
	}
	if err != nil {
		return err
	}
	return c.erase(ctx, id, old.More)
}

// partTopic names a part. Two sets of names take turns, so the old facts stay whole until the new ones are.
func partTopic(topic message.Topic, inUse []message.Topic, index int) message.Topic {
	set := "a"
	if slices.Contains(inUse, topic+"-a0") {
		set = "b"
	}
	return message.Topic(fmt.Sprintf("%s-%s%d", topic, set, index))
}

func (c *Copy) erase(ctx context.Context, id string, topics []message.Topic) error {
	for _, topic := range topics {
		if err := c.conn.Store(ctx, bus.Facts(c.fleet, id, topic), nil); err != nil {
			return err
		}
	}
	return nil
}

// Drop empties all that the fleet has stored of a minion that was removed.
func (c *Copy) Drop(ctx context.Context, id string) error {
	topics := slices.AppendSeq(message.Topics(), maps.Keys(c.entriesOf(id)))
	slices.Sort(topics)
	return c.erase(ctx, id, slices.Compact(topics))
}

// Forget frees the memory of a minion whose messages the CA has erased.
func (c *Copy) Forget(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.entries, id)
}

// errOtherKey is routine, as the bridge that sealed the facts had verified them:
// the minion has a new key and will send them again, or the roster is behind.
var errOtherKey = errors.New("they are not signed with the minion's present key")

func (c *Copy) verify(id string, signed message.SignedFacts) (message.Facts, error) {
	speaker := c.roster.Speaker(id)
	said, err := signed.Verify(identity.NewName(identity.Minion, c.fleet, id), speaker.Key)
	switch {
	case err != nil:
		return said, fmt.Errorf("%w: %w", errOtherKey, err)
	case said.Topic == message.Resources && speaker.Mandate != identity.Resources:
		return said, errors.New("it registers resources, and has no mandate for that")
	}
	return said, nil
}

// Store shares a minion's facts with all masters.
func (c *Copy) Store(ctx context.Context, id string, signed message.SignedFacts) (message.Facts, error) {
	said, err := c.verify(id, signed)
	if err != nil {
		return said, err
	}
	err = c.write(ctx, id, said.Topic, signed, nil)
	if errors.Is(err, bus.ErrFull) {
		err = c.refuse(c.fleet, record.StoredQuota)
	}
	if err != nil {
		return said, master.Untaken(err)
	}
	return said, nil
}

// facts returns what a minion has said on a topic. Its Version is 0 if that is nothing.
func (c *Copy) facts(id string, topic message.Topic) (message.Facts, error) {
	signed, _, err := c.read(id, topic)
	if signed == nil {
		return message.Facts{}, err
	}
	said, err := c.verify(id, signed)
	if err == nil && said.Topic != topic {
		err = errors.New("they are stored under another topic")
	}
	return said, err
}

func (c *Copy) resealOld(ctx context.Context) {
	for _, id := range c.ids() {
		for _, topic := range append(message.Topics(), marksTopic) {
			old := c.entriesOf(id)[topic]
			isDue := old.Sealed != nil && old.Epoch < c.keys().Current && time.Since(old.stored) > resealAfter
			if !isDue || c.roster.Minion(id).State == record.Revoked {
				continue
			}
			plain, seq, err := c.read(id, topic)
			if err != nil {
				continue // seeding has reported it
			}
			err = c.write(ctx, id, topic, plain, &seq)
			if err != nil && !errors.Is(err, bus.ErrConflict) && ctx.Err() == nil {
				c.tally.Note("grains or mine not sealed anew", err)
			}
		}
	}
}
