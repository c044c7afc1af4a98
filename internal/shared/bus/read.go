package bus

import (
	"context"
	"encoding/json"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
)

// Stored is one message of a stream.
type Stored struct {
	Subject string    `json:"subject"`
	Seq     uint64    `json:"seq"`
	Data    []byte    `json:"data"`
	Time    time.Time `json:"time"`
}

// Last returns subject's last message, or the zero Stored. The stream's leader
// answers, so it sees every write that was acknowledged.
func (c *Conn) Last(ctx context.Context, stream Stream, subject string) (Stored, error) {
	request, err := json.Marshal(map[string]string{"last_by_subj": subject})
	if err != nil {
		return Stored{}, err
	}
	var last Stored
	err = persist(ctx, func(ctx context.Context) error {
		msg, err := c.RequestWithContext(ctx, "$JS.API.STREAM.MSG.GET."+string(stream), request)
		if err != nil {
			return err
		}
		var answer struct {
			Error   *jetstream.APIError `json:"error"`
			Message Stored              `json:"message"`
		}
		if err := json.Unmarshal(msg.Data, &answer); err != nil {
			return err
		}
		if answer.Error != nil && answer.Error.ErrorCode != jetstream.JSErrCodeMessageNotFound {
			return answer.Error
		}
		last = answer.Message
		return nil
	})
	if err != nil {
		return last, fault.New(reachHint, "read from NATS: %w", err)
	}
	return last, nil
}

// Reader gets the messages of a stream that match Filter, in order.
type Reader struct {
	Stream Stream
	Filter string
	After  uint64    // only messages with a higher Seq
	Since  time.Time // or only those that were stored since
	Each   func(Stored)
	// Live, if set, is told when Each has seen all that was stored, and when
	// that may no longer be so.
	Live func(bool)
	// Prepare, if set, runs each time before the reading starts, and returns the After for that time.
	Prepare func(context.Context) (after uint64, err error)
}

// Tail runs r until ctx ends. After any break it starts from the beginning, as
// the stream may have been restored or have lost its end; Each must expect
// repeats.
func (c *Conn) Tail(ctx context.Context, r Reader) {
	backoff := retry.Backoff{Min: 100 * time.Millisecond, Max: time.Second}
	var logged time.Time
	caughtUp := func() bool {
		backoff.Reset()
		if r.Live != nil {
			r.Live(true)
		}
		return true
	}
	for range c.Linked.Whenever(ctx, c.IsConnected) {
		err := c.read(ctx, r, maxPlacements, caughtUp)
		if ctx.Err() != nil {
			return
		}
		if r.Live != nil {
			r.Live(false)
		}
		if time.Since(logged) > 10*time.Second {
			logged = time.Now()
			c.log.Warn("reading a stream again", "stream", r.Stream, fault.Attr(err))
		}
		backoff.Wait(ctx)
	}
}

// Scan runs r over what is stored now. Each must expect repeats.
func (c *Conn) Scan(ctx context.Context, r Reader) error {
	backoff := retry.Backoff{Min: 100 * time.Millisecond, Max: time.Second}
	for deadline := time.Now().Add(Patience); ; {
		err := c.read(ctx, r, 1, func() bool { return false })
		if err == nil {
			return nil
		}
		backoff.Wait(ctx)
		if time.Now().After(deadline) || ctx.Err() != nil {
			return fault.New(reachHint, "read stream %s: %w", r.Stream, err)
		}
	}
}

// Count returns how many messages r would get now.
func (c *Conn) Count(ctx context.Context, r Reader) (n int, err error) {
	err = persist(ctx, func(ctx context.Context) error {
		consumer, err := c.createConsumer(ctx, r)
		if err != nil {
			return err
		}
		c.discard(consumer)
		n = int(consumer.CachedInfo().NumPending)
		return nil
	})
	return n, err
}
