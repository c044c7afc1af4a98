package events

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/salt"
)

const (
	// orderWait bounds each wait for order. A return is not held up for longer, as it matters more.
	orderWait = 3 * time.Second
	// eventLag is how long a master may take to fire what it has taken.
	eventLag = 2 * time.Second
	// workerLag is the same where no copies depend on it.
	workerLag = 500 * time.Millisecond
	// restAfterFailure is how long returns then wait for no copies.
	restAfterFailure = 30 * time.Second
	maxWaiting       = 1 << 16
)

// Order keeps each minion's events in sequence on every bus. A shim sends one only when the one before has been
// answered. So it is enough to answer once the event is in NATS, and to show a master what is there before the next.
type Order struct {
	sender      *Sender
	receiver    *Receiver
	hearsEvents func() bool
	tally       *tally.Tally
	asking      chan chan struct{}

	mu       sync.Mutex
	expected map[string][]chan struct{} // by keyOf; bounded by the exchanges
}

// NewOrder returns one that must be run.
func NewOrder(sender *Sender, receiver *Receiver, hearsEvents func() bool, problems *tally.Tally) *Order {
	return &Order{
		sender: sender, receiver: receiver, hearsEvents: hearsEvents, tally: problems,
		asking: make(chan chan struct{}), expected: map[string][]chan struct{}{},
	}
}

// Keep runs deliver, which gives the master a minion's return or event, and reports whether it was taken.
func (o *Order) Keep(ctx context.Context, load salt.Map, deliver func() (wasTaken bool)) {
	switch {
	case o.sender.IsWanted():
		o.catchUp(ctx)
		if wasTaken := o.deliverAndHear(ctx, load, deliver, eventLag); wasTaken {
			_ = o.sender.flush(ctx) // the master has it, whatever becomes of the copies
		}
	case load.Get("cmd").Text() == "_minion_event" && o.hearsEvents():
		// A worker answers before its event is on the bus, so the next one could overtake it through another worker.
		o.deliverAndHear(ctx, load, deliver, workerLag)
	default:
		deliver()
	}
}

// deliverAndHear returns once the master has fired what it has taken, or after limit, as it may have dropped that.
func (o *Order) deliverAndHear(ctx context.Context, load salt.Map, deliver func() (wasTaken bool), limit time.Duration) (wasTaken bool) {
	key := lastKeyOf(load)
	heard := o.expect(key)
	defer o.forget(key, heard)
	wasTaken = deliver()
	if wasTaken && key != "" {
		wake.Within(ctx, heard, limit)
	}
	return wasTaken
}

// keyOf names an event by what is known of it before the master has it. That may make up a return's jid.
func keyOf(tag string) string {
	if _, id, isReturn := strings.Cut(tag, "/ret/"); isReturn && strings.HasPrefix(tag, "salt/job/") {
		return "salt/job//ret/" + id
	}
	return tag
}

// lastKeyOf returns the key of the last event that a load makes the master fire, or "" if that is not known.
func lastKeyOf(load salt.Map) string {
	switch {
	case load.Get("cmd").Text() == "_return" && load.Get("resource_id").IsNil():
		return "salt/job//ret/" + load.Get("id").Text()
	case load.Get("events").IsList():
		tag := ""
		for event := range load.Get("events").Items() {
			tag = event.Get("tag").Text()
		}
		return keyOf(tag)
	}
	return keyOf(load.Get("tag").Text())
}

func (o *Order) expect(key string) chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	heard := make(chan struct{})
	o.expected[key] = append(o.expected[key], heard)
	return heard
}

func (o *Order) forget(key string, heard chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.setExpected(key, slices.DeleteFunc(o.expected[key], func(other chan struct{}) bool { return other == heard }))
}

func (o *Order) setExpected(key string, waiting []chan struct{}) {
	o.expected[key] = waiting
	if len(waiting) == 0 {
		delete(o.expected, key)
	}
}

// TakeEvent takes in an event of the master's that is no copy, once the Sender has.
func (o *Order) TakeEvent(event salt.Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	key := keyOf(event.Tag)
	if waiting := o.expected[key]; len(waiting) > 0 {
		close(waiting[0])
		o.setExpected(key, waiting[1:])
	}
}

// catchUp returns once the master has been given all that NATS had when it was called.
func (o *Order) catchUp(ctx context.Context) {
	if !o.receiver.isLive.Load() {
		return
	}
	done := make(chan struct{})
	select {
	case o.asking <- done:
		<-done
	case <-ctx.Done():
	}
}

// Run serves all who wait in catchUp with one question to NATS, until ctx ends.
func (o *Order) Run(ctx context.Context) {
	var restUntil time.Time
	for {
		waiting := wake.Gather(ctx, o.asking, maxWaiting)
		if waiting == nil {
			return
		}
		if time.Now().After(restUntil) {
			if err := o.awaitCopies(ctx); err != nil {
				why := fault.New("mend NATS, or narrow --copy-events", "wait for copies: %w", err)
				o.tally.NoteError(ctx, "events may be out of order", why)
				restUntil = time.Now().Add(restAfterFailure)
			}
		}
		for _, done := range waiting {
			close(done)
		}
	}
}

func (o *Order) awaitCopies(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, orderWait)
	defer cancel()
	last, err := o.receiver.lastSeq(ctx)
	if err != nil {
		return err
	}
	return o.receiver.awaitSeq(ctx, last)
}
