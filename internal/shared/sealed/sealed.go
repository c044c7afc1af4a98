// Package sealed keeps data in a fleet's own streams, under keys that only its bridges and the CA have. NATS can drop
// or replay that data. It cannot read it, change it, or move it to another subject.
//
// A Store keeps no state, so any goroutine may call it.
package sealed

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	// partSize leaves room in a NATS message for the rest of a part.
	partSize = 1000 << 10
	// maxUnfinished bounds the data of which a reader has seen only some parts.
	maxUnfinished = 2 * message.MaxSize
)

// The ways in which Keys fails.
var (
	ErrNoKey    = errors.New("it is sealed under a key that the CA does not have")
	ErrKeysAway = errors.New("it is sealed under an old key, and the CA cannot be asked for that")
)

// Keys gives a fleet's sharing keys.
type Keys interface {
	Newest() (epoch uint32, key seal.Secret, err error)
	Of(ctx context.Context, epoch uint32) (seal.Secret, error)
}

// Store is one fleet's streams.
type Store struct {
	Fleet string
	Conn  *bus.Conn
	Keys  Keys
}

// part is one message. Data that is too large for one has several, with the same ID.
type part struct {
	Epoch  uint32 `msgpack:"epoch"`
	Sealed []byte `msgpack:"sealed"`
	ID     string `msgpack:"id,omitempty"`
	Index  int    `msgpack:"index,omitempty"`
	More   bool   `msgpack:"more,omitempty"`
}

// labelOf ties data to its subject.
func labelOf(subject string) seal.Label { return seal.Label("shared by masters at " + subject) }

func (s Store) seal(subject string, plain []byte) (part, error) {
	epoch, key, err := s.Keys.Newest()
	if err != nil {
		return part{}, err
	}
	sealed, err := message.SealBody(key.Key(), labelOf(subject), plain)
	return part{Epoch: epoch, Sealed: sealed}, err
}

func (s Store) open(ctx context.Context, subject string, whole part) ([]byte, error) {
	key, err := s.Keys.Of(ctx, whole.Epoch)
	if err != nil {
		return nil, err
	}
	return message.OpenBody(key.Key(), labelOf(subject), whole.Sealed)
}

// lasting has a message go away after that time, unless it is 0.
func lasting(keep time.Duration) []jetstream.PublishOpt {
	if keep <= 0 {
		return nil
	}
	return []jetstream.PublishOpt{jetstream.WithMsgTTL(keep.Truncate(time.Second) + time.Second)}
}

// Append adds data of any size to a stream. With a keep of 0 it stays until the stream needs the room.
func (s Store) Append(ctx context.Context, stream bus.FleetStream, name string, plain []byte, keep time.Duration) error {
	subject := stream.Subject(s.Fleet, name)
	whole, err := s.seal(subject, plain)
	if err != nil {
		return err
	}
	pieces := slices.Collect(slices.Chunk(whole.Sealed, partSize))
	if len(pieces) > 1 {
		whole.ID = rand.Text()
	}
	for i, piece := range pieces {
		one := part{Epoch: whole.Epoch, Sealed: piece, ID: whole.ID, Index: i, More: i < len(pieces)-1}
		if err := s.Conn.Store(ctx, subject, bus.Encode(one), lasting(keep)...); err != nil {
			return err
		}
	}
	return nil
}

// Opener puts together what Append has stored, from a stream's messages in their order. It is for one goroutine.
type Opener struct {
	store      Store
	unfinished map[string]part // by ID, with the index that is due next
	bytes      int
}

// NewOpener returns one that has seen nothing.
func (s Store) NewOpener() *Opener { return &Opener{store: s, unfinished: map[string]part{}} }

// Open returns nil and no error for a message that completes nothing.
func (o *Opener) Open(ctx context.Context, m bus.Stored) ([]byte, error) {
	p, err := bus.Decode[part](m.Data)
	if err != nil {
		return nil, err
	}
	whole, isWhole := o.join(p)
	if !isWhole {
		return nil, nil
	}
	return o.store.open(ctx, m.Subject, whole)
}

func (o *Opener) join(p part) (whole part, isWhole bool) {
	if p.ID == "" {
		return p, true
	}
	if o.bytes > maxUnfinished { // their writers have died half way
		clear(o.unfinished)
		o.bytes = 0
	}
	whole = o.unfinished[p.ID]
	if p.Index != whole.Index { // a repeat, or the stream has dropped the first parts
		return part{}, false
	}
	whole = part{Epoch: p.Epoch, Sealed: append(whole.Sealed, p.Sealed...), Index: p.Index + 1}
	o.unfinished[p.ID] = whole
	o.bytes += len(p.Sealed)
	if p.More {
		return part{}, false
	}
	delete(o.unfinished, p.ID)
	o.bytes -= len(whole.Sealed)
	return whole, true
}

// Value is what the state stream holds under a name. It is zero if there is nothing.
type Value struct {
	Data    []byte
	Version uint64
	Stored  time.Time
}

// Get sees every change that was acknowledged before it.
func (s Store) Get(ctx context.Context, name string) (Value, error) {
	subject := bus.State.Subject(s.Fleet, name)
	last, err := s.Conn.Last(ctx, bus.State.Of(s.Fleet), subject)
	if err != nil || last.Seq == 0 {
		return Value{}, err
	}
	value := Value{Version: last.Seq, Stored: last.Time}
	whole, err := bus.Decode[part](last.Data)
	if err != nil {
		return value, err
	}
	value.Data, err = s.open(ctx, subject, whole)
	if errors.Is(err, ErrNoKey) { // so that it can be replaced
		return value, nil
	}
	return value, err
}

// Set replaces a value.
func (s Store) Set(ctx context.Context, name string, plain []byte, keep time.Duration) error {
	return s.set(ctx, name, plain, lasting(keep))
}

// Swap is Set if the value still has that version, and bus.ErrConflict or bus.ErrUnsure otherwise.
func (s Store) Swap(ctx context.Context, name string, version uint64, plain []byte) error {
	return s.set(ctx, name, plain, []jetstream.PublishOpt{jetstream.WithExpectLastSequencePerSubject(version)})
}

func (s Store) set(ctx context.Context, name string, plain []byte, options []jetstream.PublishOpt) error {
	subject := bus.State.Subject(s.Fleet, name)
	whole, err := s.seal(subject, plain)
	if err != nil {
		return err
	}
	if len(whole.Sealed) > partSize {
		return fmt.Errorf("%d bytes are above the limit of %d for one value", len(whole.Sealed), partSize)
	}
	return s.Conn.Store(ctx, subject, bus.Encode(whole), options...)
}
