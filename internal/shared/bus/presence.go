package bus

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/saltgate/saltgate/internal/base/retry"
)

// presenceCopy holds the presence stream's messages while that is made anew.
const presenceCopy Stream = "SG_PRESENCE_COPY"

// preparePresence keeps presence from waiting for the disk at each write, which would slow a storm of connections.
//
// A cluster needs nothing for that, as its log flushes many writes at once. A lone server can exempt a stream, but
// only when it creates it, so an existing one is copied away and back. Each step can be repeated after a crash.
func (c *Conn) preparePresence(ctx context.Context, want *jetstream.StreamConfig) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if c.ConnectedClusterName() == "" {
		want.PersistMode = jetstream.AsyncPersistMode
	}
	old, err := c.streamInfo(ctx, PresenceStream)
	if err != nil {
		return err
	}
	if old != nil && old.Config.PersistMode != want.PersistMode {
		// Gateways keep trying while the stream takes nothing, so the copy misses no write.
		if _, err := c.js.UpdateStream(ctx, closed(old.Config, PresenceStream)); err != nil {
			return err
		}
		if err := c.moveStream(ctx, PresenceStream, closed(*want, presenceCopy)); err != nil {
			return err
		}
	}
	return c.moveStream(ctx, presenceCopy, closed(*want, PresenceStream))
}

// closed returns config for a stream that nobody publishes to.
func closed(config jetstream.StreamConfig, name Stream) jetstream.StreamConfig {
	config.Name, config.Subjects, config.Sources = string(name), []string{"sg.closed." + string(name)}, nil
	return config
}

// moveStream copies the stream from, if there is one, and then deletes it.
func (c *Conn) moveStream(ctx context.Context, from Stream, to jetstream.StreamConfig) error {
	source, err := c.streamInfo(ctx, from)
	if source == nil {
		return err
	}
	to.Sources = []*jetstream.StreamSource{{Name: string(from)}}
	if _, err := c.js.CreateOrUpdateStream(ctx, to); err != nil {
		return err
	}
	for {
		copied, err := c.streamInfo(ctx, Stream(to.Name))
		if err != nil {
			return err
		}
		if copied != nil && copied.State.Msgs >= source.State.Msgs {
			break
		}
		retry.Sleep(ctx, 20*time.Millisecond)
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	to.Sources = nil
	if _, err := c.js.UpdateStream(ctx, to); err != nil {
		return err
	}
	return c.js.DeleteStream(ctx, string(from))
}

// streamInfo returns nil if there is no such stream.
func (c *Conn) streamInfo(ctx context.Context, name Stream) (info *jetstream.StreamInfo, err error) {
	err = persist(ctx, func(ctx context.Context) error {
		stream, err := c.js.Stream(ctx, string(name))
		if err == nil {
			info = stream.CachedInfo()
		}
		return err
	})
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil
	}
	return info, err
}
