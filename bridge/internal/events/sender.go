package events

import (
	"context"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/sealed"
)

const (
	maxQueueBytes = 64 << 20
	maxBatchBytes = 512 << 10

	// An event costs a master a third less when it comes among a hundred than among ten. So after a batch of stormSize,
	// the next waits up to stormWait to have fullBatch. One minion's events come singly, and never wait.
	stormSize = 5
	stormWait = 200 * time.Millisecond
	fullBatch = 100
)

// Sender stores the master's events for the other masters. Its exported fields are set before Run.
type Sender struct {
	Bridge, Boot string
	Store        sealed.Store
	Filter       Filter
	IsWanted     func() bool // there is another master that takes copies
	Tally        *tally.Tally

	changed wake.Signal

	mu        sync.Mutex
	queue     []salt.Event
	bytes     int
	stored    uint64 // events in all
	isFailing bool
}

func sizeOf(event salt.Event) int { return len(event.Tag) + len(event.Data) }

// TakeEvent takes in an event of the master's that is no copy. It does not wait.
func (s *Sender) TakeEvent(event salt.Event) {
	if !s.IsWanted() || !s.Filter.passes(event) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bytes+sizeOf(event) > maxQueueBytes {
		s.Tally.Note("event not copied", fault.New("mend NATS, or narrow --copy-events", "%d events wait for NATS", len(s.queue)))
		return
	}
	s.queue = append(s.queue, event)
	s.bytes += sizeOf(event)
	s.changed.Fire()
}

// IsIdle reports whether no event waits.
func (s *Sender) IsIdle() bool { return s.waiting() == 0 }

func (s *Sender) waiting() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.queue)
}

// flush returns once all that has been taken in so far is stored, or NATS is failing.
func (s *Sender) flush(ctx context.Context) error {
	s.mu.Lock()
	taken := s.stored + uint64(len(s.queue))
	s.mu.Unlock()
	return s.changed.Until(ctx, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.stored >= taken || s.isFailing
	})
}

// Run sends until ctx ends.
func (s *Sender) Run(ctx context.Context) {
	next := batch{Bridge: s.Bridge, Boot: s.Boot}
	for range s.changed.Whenever(ctx, func() bool { return !s.IsIdle() }) {
		if len(next.Events) >= stormSize {
			s.awaitFullBatch(ctx, next.Sent.Add(stormWait))
		}
		next.Number++
		next.Sent = time.Now()
		next.Events = s.first()
		_ = retry.Backoff{Min: time.Second, Max: 5 * time.Second}.Do(ctx, func() error { return s.send(ctx, next) }) // ends with ctx
		s.pop(next.Events)
	}
}

func (s *Sender) awaitFullBatch(ctx context.Context, deadline time.Time) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	_ = s.changed.Until(ctx, func() bool { return s.waiting() >= fullBatch }) // or fewer go
}

func (s *Sender) send(ctx context.Context, b batch) error {
	if time.Since(b.Sent) > bus.EventsLast {
		s.Tally.Note("event not copied", fault.New("mend NATS", "%d events have waited for %s", len(b.Events), bus.EventsLast))
		return nil
	}
	// A write may take long to fail, and minions' returns should not wait for that.
	late := time.AfterFunc(orderWait, func() { s.setFailing(true) })
	defer late.Stop()
	err := s.Store.Append(ctx, bus.Events, subject, pack.Encode(b), 0)
	s.Tally.NoteError(ctx, "events wait for NATS", err)
	s.setFailing(err != nil)
	return err
}

func (s *Sender) setFailing(isFailing bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isFailing = isFailing
	s.changed.Fire()
}

func (s *Sender) first() []salt.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	count := 0
	for bytes := 0; count < len(s.queue) && bytes < maxBatchBytes; count++ {
		bytes += sizeOf(s.queue[count])
	}
	return s.queue[:count:count]
}

func (s *Sender) pop(events []salt.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, event := range events {
		s.bytes -= sizeOf(event)
	}
	s.stored += uint64(len(events))
	clear(s.queue[:len(events)])
	s.queue = s.queue[len(events):]
	s.changed.Fire()
}
