package bus

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

// shared names the stream in which format 1 kept this kind for all fleets.
func (s FleetStream) shared() Stream { return Stream("SG_" + strings.ToUpper(string(s))) }

// SplitStreams moves each fleet's part of the shared streams, if there are any, into streams of its own. Those take no
// messages until CreateFleetStreams. Each step can be repeated after a crash, or by another replica at the same time.
func (c *Conn) SplitStreams(ctx context.Context, fleets []string) error {
	for _, s := range []FleetStream{JobStream, PieceStream, PresenceStream, FactsStream, LedgerStream} {
		owners := fleets
		if s == PresenceStream {
			owners = append(slices.Clone(fleets), identity.NoFleet)
		}
		if err := c.split(ctx, s, owners); err != nil {
			return fault.New(createHint, "give each fleet its own stream of %s: %w", s, err)
		}
	}
	return nil
}

func (c *Conn) split(ctx context.Context, s FleetStream, fleets []string) error {
	exists, err := c.closeStream(ctx, s.shared())
	if err != nil || !exists {
		return err
	}
	c.log.Info("giving each fleet its own stream; jobs wait until that is done", "stream", s.shared())
	for _, fleet := range fleets {
		if err := c.copyPart(ctx, s, fleet); err != nil {
			return err
		}
	}
	return c.deleteStream(ctx, s.shared())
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

// copyPart returns once the fleet's stream has all that the shared one has of it. A mirror keeps the messages' numbers and times.
func (c *Conn) copyPart(ctx context.Context, s FleetStream, fleet string) error {
	// A mirror that starts past the first message skips on its leader alone, which breaks its other replicas for good.
	// So CreateFleetStreams adds those.
	own := s.config(fleet, Sizes{})
	config := c.completed(own, 1)
	config.Mirror = &jetstream.StreamSource{Name: string(s.shared()), FilterSubject: own.Subjects[0]}
	config.Subjects, config.SubjectTransform = nil, nil
	_, err := c.js.CreateStream(ctx, config)
	if err != nil && !errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
		return err
	}
	backoff := retry.Backoff{Min: 10 * time.Millisecond, Max: time.Second}
	fewest, moved := 0, time.Now()
	for {
		left, err := c.countUncopied(ctx, s.Of(fleet), config.Mirror)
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

// countUncopied goes by the copy's last number, as messages expire meanwhile.
func (c *Conn) countUncopied(ctx context.Context, mirror Stream, of *jetstream.StreamSource) (int, error) {
	copied, err := c.streamInfo(ctx, mirror)
	if copied == nil {
		return 0, cmp.Or(err, ErrNoStream)
	}
	left, err := c.Count(ctx, Reader{Stream: Stream(of.Name), Filter: of.FilterSubject, After: copied.State.LastSeq})
	return left, unlessMissing(err) // another replica may have finished
}
