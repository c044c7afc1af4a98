package master

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/salt"
)

const (
	// Salt drops a listener that falls far behind, so events come no faster than its own workers could fire them.
	eventsPerWorker = 200 // a second
	maxBurst        = 250
	maxFired        = 100

	echoWait  = 20 * time.Second
	trialWait = 5 * time.Second
)

// MarkerTag starts the tag of an event by which the bridge tries the bus.
const MarkerTag = "saltgate/marker/"

// Features is what the running daemon does, as the wheel module reports it. It is zero for one that has none of the
// modules in master.d.
type Features struct {
	Salt          int     `msgpack:"salt"` // its line
	ID            string  `msgpack:"id"`
	CountsFrames  bool    `msgpack:"counts_frames"` // it is likely to want a length before each event
	MaxEventSize  int     `msgpack:"max_event_size"`
	SharesHistory bool    `msgpack:"shares_history"`
	HasOwnTokens  bool    `msgpack:"has_own_tokens"` // it does not look for tokens in the fleet's store
	KeepSeconds   int64   `msgpack:"keep_seconds"`
	StoresRunners bool    `msgpack:"stores_runners"`
	TakesCopies   bool    `msgpack:"takes_copies"`
	HasOwnReactor bool    `msgpack:"has_own_reactor"`
	WantsPresence bool    `msgpack:"wants_presence"`
	PollSeconds   float64 `msgpack:"poll_seconds"` // between a waiting client's calls of find_job, at most
}

// Keep is how long a job stays in the history.
func (f Features) Keep() time.Duration { return time.Duration(f.KeepSeconds) * time.Second }

// Bus puts events straight on the master's event bus, which costs its workers nothing.
type Bus struct {
	client   *Client
	features atomic.Pointer[Features]
	awaited  atomic.Pointer[echo]
	pace     *rate.Limiter

	turn chan struct{} // held by whoever uses link
	link *busLink      // nil while the bus is closed
}

type busLink struct {
	conn         net.Conn
	countsFrames bool
	life         context.Context // ends when the bridge no longer hears the bus
}

// echo is an event that has yet to be heard on the bus.
type echo struct {
	event salt.Event
	heard chan struct{}
}

// NewBus returns one that is closed.
func NewBus(client *Client) *Bus {
	perSecond := rate.Limit(eventsPerWorker * client.Config().WorkerThreads)
	b := &Bus{client: client, pace: rate.NewLimiter(perSecond, maxBurst), turn: make(chan struct{}, 1)}
	b.features.Store(&Features{})
	return b
}

// Features is zero while the bus is closed.
func (b *Bus) Features() Features { return *b.features.Load() }

// Open finds out how the master takes events, which differs between releases of one line. ctx must end with the bridge's
// listening, and Close must follow that.
func (b *Bus) Open(ctx context.Context, features Features) (err error) {
	b.turn <- struct{}{}
	defer func() { <-b.turn }()
	for _, countsFrames := range []bool{features.CountsFrames, !features.CountsFrames} {
		link := &busLink{countsFrames: countsFrames, life: ctx}
		marker := salt.Event{Tag: MarkerTag + rand.Text(), Data: salt.Map{stamp(features)}.Pack()}
		err = b.send(link, trialWait, marker)
		if err == nil {
			b.link = link
			b.features.Store(&features)
			return nil
		}
	}
	return fault.WithHint(err, "run the bridge as root or as the master's user")
}

// Close undoes Open.
func (b *Bus) Close() {
	b.features.Store(&Features{})
	b.turn <- struct{}{}
	defer func() { <-b.turn }()
	if b.link != nil {
		b.link.hangUp()
	}
	b.link = nil
}

func (l *busLink) hangUp() {
	if l.conn != nil {
		l.conn.Close()
	}
	l.conn = nil
}

// TakeEvent takes in an event of the master's.
func (b *Bus) TakeEvent(event salt.Event) {
	e := b.awaited.Load()
	if e == nil || e.event.Tag != event.Tag || !bytes.Equal(e.event.Data, event.Data) {
		return
	}
	select {
	case e.heard <- struct{}{}:
	default:
	}
}

// Stamp returns the field by which the master would date an event now.
func (b *Bus) Stamp() salt.Field { return stamp(b.Features()) }

func stamp(f Features) salt.Field {
	text := time.Now().UTC().Format("2006-01-02T15:04:05.000000")
	if f.Salt >= 3008 {
		text += "+00:00"
	}
	return salt.Field{Key: "_stamp", Value: salt.Str(text)}
}

// Fire returns how many of the events are surely on the bus. If the error is Untaken, the others surely are not.
func (b *Bus) Fire(ctx context.Context, events ...salt.Event) (fired int, err error) {
	for some := range slices.Chunk(events, maxFired) {
		if err := b.fireSome(ctx, some); err != nil {
			return fired, err
		}
		fired += len(some)
	}
	return fired, nil
}

func (b *Bus) fireSome(ctx context.Context, events []salt.Event) error {
	if err := b.pace.WaitN(ctx, len(events)); err != nil {
		return Untaken(err)
	}
	select {
	case b.turn <- struct{}{}:
		defer func() { <-b.turn }()
	case <-ctx.Done():
		return Untaken(context.Cause(ctx))
	}
	if b.link == nil {
		return Untaken(errors.New("the master's event bus is not open"))
	}
	return b.send(b.link, echoWait, events...)
}

// send returns once the last event has come round. The master confirms nothing.
func (b *Bus) send(link *busLink, wait time.Duration, events ...salt.Event) (err error) {
	ctx, cancel := context.WithTimeout(link.life, wait)
	defer cancel()
	if link.conn == nil {
		conf := b.client.Config()
		link.conn, err = dialEither(ctx, conf.EventNetwork, conf.FireAddr, conf.OtherFireAddr)
		if err != nil {
			return Untaken(fmt.Errorf("reach the master's event bus: %w", err))
		}
	}
	last := &echo{event: events[len(events)-1], heard: make(chan struct{}, 1)}
	b.awaited.Store(last)
	defer b.awaited.Store(nil)
	_ = link.conn.SetWriteDeadline(time.Now().Add(wait)) // the write fails too
	_, err = link.conn.Write(link.frames(events))
	if err == nil {
		select {
		case <-last.heard:
			return nil
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	link.hangUp()
	return fmt.Errorf("%w on its event bus: %w", ErrNoAnswer, err)
}

func (l *busLink) frames(events []salt.Event) (all []byte) {
	for _, event := range events {
		frame := event.Frame()
		if l.countsFrames {
			all = binary.BigEndian.AppendUint32(all, uint32(len(frame)))
		}
		all = append(all, frame...)
	}
	return all
}
