package bus

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// Shared is one of the streams through which the masters of a fleet act as one. Each fleet has its own, so that each has
// its own bound.
type Shared string

// The kinds of stream.
const (
	History Shared = "history" // jobs and their returns
	Events  Shared = "events"  // on their way to the other masters
	State   Shared = "state"   // salt-api's tokens, and what has been done once for the fleet
)

// EventsLast is how long a bridge may be away, and still get every event.
const EventsLast = 10 * time.Minute

// ErrNoStream means that the CA has not made a fleet's streams.
var ErrNoStream = fault.New("start `ca`, of a release as new as the bridge", "the fleet has no streams of its own")

// Stream names the stream.
func (s Shared) Stream(fleet string) Stream { return Stream("SG_" + string(s) + "_" + fleet) }

// Subject returns one of the stream's subjects, or a filter.
func (s Shared) Subject(fleet, rest string) string {
	return "sg." + string(s) + "." + fleet + "." + rest
}

// CreateFleetStreams is CreateStreams for a fleet's own.
func (c *Conn) CreateFleetStreams(ctx context.Context, fleet string, replicas int, historyBytes int64) error {
	of := func(s Shared, size int64) jetstream.StreamConfig {
		return jetstream.StreamConfig{Name: string(s.Stream(fleet)), Subjects: []string{s.Subject(fleet, ">")}, MaxBytes: size}
	}
	history := of(History, historyBytes)
	history.AllowMsgTTL = true

	events := of(Events, 64<<20)
	events.MaxAge = EventsLast

	state := of(State, 64<<20)
	state.AllowMsgTTL = true
	state.MaxMsgsPerSubject = 1
	state.Discard = jetstream.DiscardNew // or a flood of logins would end the older ones
	return c.create(ctx, replicas, history, events, state)
}

// LastSeq returns the number of the newest message that a stream holds, or 0 if it holds none.
func (c *Conn) LastSeq(ctx context.Context, name Stream) (uint64, error) {
	info, err := c.streamInfo(ctx, name)
	if err != nil {
		return 0, err
	}
	if info == nil {
		return 0, ErrNoStream
	}
	if info.State.Msgs == 0 {
		return 0, nil
	}
	return info.State.LastSeq, nil
}
