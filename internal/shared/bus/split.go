package bus

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

// origin is a fleet's part of a stream that all fleets shared in format 1.
type origin struct {
	stream Stream
	filter string
}

func (s FleetStream) origins(fleet string) []origin {
	switch s {
	case JobStream:
		return []origin{{"SG_JOBS", Jobs(fleet)}, {"SG_PIECES", AllPieces(fleet)}}
	case PresenceStream:
		return []origin{{"SG_PRESENCE", AllPresence(fleet)}}
	case FactsStream:
		return []origin{{"SG_FACTS", AllFacts(fleet)}}
	case LedgerStream:
		return []origin{{"SG_LEDGER", LedgerStream.Subject(fleet, ">")}}
	}
	return nil
}

// SplitStreams moves each fleet's part of the shared streams, if there are any, into streams of its own. Those take no
// messages until CreateFleetStreams. Each step can be repeated after a crash, or by another replica at the same time.
func (c *Conn) SplitStreams(ctx context.Context, fleets []string, replicas int) error {
	for _, s := range fleetStreams() {
		owners := fleets
		if s == PresenceStream {
			owners = append(slices.Clone(fleets), identity.NoFleet)
		}
		if err := c.split(ctx, s, owners, replicas); err != nil {
			return fault.New(createHint, "give each fleet its own stream of %s: %w", s, err)
		}
	}
	return nil
}

func (c *Conn) split(ctx context.Context, s FleetStream, fleets []string, replicas int) error {
	var shared []Stream
	for _, o := range s.origins(Any) {
		exists, err := c.closeStream(ctx, o.stream)
		if err != nil {
			return err
		}
		if exists {
			shared = append(shared, o.stream)
		}
	}
	if len(shared) == 0 {
		return nil
	}
	c.log.Info("giving each fleet its own stream; jobs wait until that is done", "streams", shared)
	for _, fleet := range fleets {
		if err := c.copyPart(ctx, s, fleet, replicas); err != nil {
			return err
		}
	}
	for _, name := range shared {
		if err := c.deleteStream(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// closeStream makes a stream take nothing more. Its writers keep trying, so the copies miss no write.
func (c *Conn) closeStream(ctx context.Context, name Stream) (exists bool, err error) {
	info, err := c.streamInfo(ctx, name)
	if info == nil {
		return false, err
	}
	config := info.Config
	config.Subjects, config.SubjectTransform = []string{Intake("sg.closed." + string(name))}, nil
	_, err = c.js.UpdateStream(ctx, config)
	return true, err
}

// copyPart returns once the fleet's stream has all that the shared ones have of it.
func (c *Conn) copyPart(ctx context.Context, s FleetStream, fleet string, replicas int) error {
	config := c.completed(s.config(fleet, Sizes{}), replicas)
	config.Subjects, config.SubjectTransform = nil, nil
	for _, o := range s.origins(fleet) {
		config.Sources = append(config.Sources, &jetstream.StreamSource{Name: string(o.stream), FilterSubject: o.filter})
	}
	if len(config.Sources) == 1 { // a mirror keeps the messages' times too
		config.Mirror, config.Sources = config.Sources[0], nil
		// A mirror that starts past the first message skips on its leader alone, which breaks its other replicas for good.
		// So CreateFleetStreams adds those.
		config.Replicas = 1
	}
	_, err := c.js.CreateStream(ctx, config)
	if err != nil && !errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
		return err
	}
	backoff := retry.Backoff{Min: 10 * time.Millisecond, Max: time.Second}
	fewest, moved := 0, time.Now()
	for {
		left, err := c.countUncopied(ctx, s, fleet)
		if err != nil || left <= 0 {
			return err
		}
		if fewest == 0 || left < fewest {
			fewest, moved = left, time.Now()
		}
		if time.Since(moved) > time.Minute {
			return errors.New("the copy has come to a halt")
		}
		backoff.Wait(ctx)
	}
}

func (c *Conn) countUncopied(ctx context.Context, s FleetStream, fleet string) (left int, err error) {
	for _, o := range s.origins(fleet) {
		n, err := c.Count(ctx, Reader{Stream: o.stream, Filter: o.filter})
		if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) { // or another replica has finished
			return 0, err
		}
		copied, err := c.Count(ctx, Reader{Stream: s.Of(fleet), Filter: o.filter})
		if err != nil {
			return 0, err
		}
		left += max(0, n-copied)
	}
	return left, nil
}
