package bus

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

// FleetStream is a kind of stream of which each fleet has its own. So no fleet can fill another's, or touch its readers.
type FleetStream string

// The kinds.
const (
	JobStream      FleetStream = "jobs"
	PieceStream    FleetStream = "pieces" // of large jobs
	PresenceStream FleetStream = "presence"
	FactsStream    FleetStream = "facts"
	LedgerStream   FleetStream = "ledger"
	History        FleetStream = "history" // jobs and their returns
	Events         FleetStream = "events"  // on their way to the other masters
	State          FleetStream = "state"   // salt-api's tokens, and what has been done once for the fleet
)

func fleetStreams() []FleetStream {
	return []FleetStream{JobStream, PieceStream, PresenceStream, FactsStream, LedgerStream, History, Events, State}
}

// EventsLast is how long a bridge may be away, and still get every event.
const EventsLast = 10 * time.Minute

// ErrNoStream means that the CA has not made a fleet's streams.
var ErrNoStream = fault.New("start `ca`, of a release as new as the bridge", "the fleet has no streams of its own")

// Of names a fleet's stream. The presence stream of identity.NoFleet has the gateways' adverts.
func (s FleetStream) Of(fleet string) Stream { return Stream("SG_" + string(s) + "_" + fleet) }

// Subject returns one of the stream's subjects, or a filter.
func (s FleetStream) Subject(fleet, rest string) string {
	return "sg." + string(s) + "." + fleet + "." + rest
}

// MaxJobBytes bounds a fleet's waiting jobs, less the pieces of large ones, as gateways hold them in memory.
const MaxJobBytes = 256 << 20

// Sizes is the bytes that a fleet's streams hold, or may hold.
type Sizes struct{ InFlight, Stored, History, Presence int64 }

// config returns the stream's settings. One whose old messages are still needed refuses new ones when it is full.
func (s FleetStream) config(fleet string, limits Sizes) jetstream.StreamConfig {
	config := jetstream.StreamConfig{Name: string(s.Of(fleet)), Subjects: []string{s.Subject(fleet, ">")}}
	part := limits.Stored / 3 // two for facts, and one for the ledger
	jobBytes := min(limits.InFlight/5, MaxJobBytes)
	switch s {
	case JobStream:
		config.Subjects, config.MaxBytes, config.AllowMsgTTL = []string{Jobs(fleet)}, jobBytes, true
		config.MaxAge, config.Discard = MaxJobExpiry+time.Hour, jetstream.DiscardNew
	case PieceStream:
		config.MaxBytes, config.AllowMsgTTL, config.AllowDirect = limits.InFlight-jobBytes, true, true
		config.MaxAge, config.Discard = MaxJobExpiry+time.Hour, jetstream.DiscardNew
	case PresenceStream:
		config.MaxBytes, config.MaxAge, config.MaxMsgsPerSubject = limits.Presence, 30*24*time.Hour, 1
		config.PersistMode = jetstream.AsyncPersistMode // waiting for the disk would slow a storm of connections
	case FactsStream:
		config.MaxBytes, config.MaxMsgsPerSubject, config.Discard = 2*part, 1, jetstream.DiscardNew
	case LedgerStream:
		config.MaxBytes, config.MaxAge = part, 2*MaxJobExpiry
	case History:
		config.MaxBytes, config.AllowMsgTTL = limits.History, true
	case Events:
		config.MaxBytes, config.MaxAge = 64<<20, EventsLast
	case State:
		config.MaxBytes, config.MaxMsgsPerSubject, config.Discard = 64<<20, 1, jetstream.DiscardNew
		config.AllowMsgTTL = true
	}
	return config
}

// CreateFleetStreams is CreateStreams for a fleet's own. SplitStreams must have come first.
func (c *Conn) CreateFleetStreams(ctx context.Context, fleet string, replicas int, limits Sizes) error {
	var group errgroup.Group
	for _, s := range fleetStreams() {
		group.Go(func() error { return c.create(ctx, replicas, s.config(fleet, limits)) })
	}
	return group.Wait()
}

// CreateGatewayStream makes the stream of the gateways' adverts. SplitStreams must have come first.
func (c *Conn) CreateGatewayStream(ctx context.Context, replicas int) error {
	return c.create(ctx, replicas, PresenceStream.config(identity.NoFleet, Sizes{Presence: 64 << 20}))
}

// SizesOf returns what a fleet's streams hold.
func (c *Conn) SizesOf(ctx context.Context, fleet string) (Sizes, error) {
	held := map[FleetStream]int64{}
	for _, s := range fleetStreams() {
		info, err := c.streamInfo(ctx, s.Of(fleet))
		if err != nil {
			return Sizes{}, err
		}
		if info != nil {
			held[s] = int64(info.State.Bytes)
		}
	}
	stored := held[FactsStream] + held[LedgerStream]
	return Sizes{InFlight: held[JobStream] + held[PieceStream], Stored: stored, History: held[History], Presence: held[PresenceStream]}, nil
}

// WouldLose reports whether NATS would drop waiting jobs, grains or mine data to bring a fleet within limits.
func (c *Conn) WouldLose(ctx context.Context, fleet string, limits Sizes) (bool, error) {
	for _, s := range []FleetStream{JobStream, PieceStream, FactsStream} {
		info, err := c.streamInfo(ctx, s.Of(fleet))
		if err != nil {
			return false, err
		}
		if info != nil && int64(info.State.Bytes) > s.config(fleet, limits).MaxBytes {
			return true, nil
		}
	}
	return false, nil
}

// CheckRoom returns ErrFull if a stream could not take size more bytes now.
func (c *Conn) CheckRoom(ctx context.Context, name Stream, size int) error {
	info, err := c.streamInfo(ctx, name)
	if info != nil && int64(info.State.Bytes)+int64(size) > info.Config.MaxBytes {
		return ErrFull
	}
	return err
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
