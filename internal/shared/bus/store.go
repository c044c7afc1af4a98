package bus

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
)

const (
	requestTimeout = 3 * time.Second
	// Patience outlasts the election that follows the loss of a NATS node.
	Patience = 20 * time.Second

	// stillStoring is a cluster's answer to a repeat, while the first is under way.
	stillStoring jetstream.ErrorCode = 10158
)

// ErrConflict means that somebody else wrote the subject first.
var ErrConflict = errors.New("changed meanwhile")

// ErrFull means that a stream holds all that it may.
var ErrFull = errors.New("the stream is full")

// ErrUnsure means that a write was sent again and found the subject changed, perhaps by its own first copy.
var ErrUnsure = fault.New("look whether the change was made, and if not make it again", "NATS did not say whether it has stored a change")

// persist repeats f for up to Patience while it fails in a way that may pass.
func persist(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	backoff := retry.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	for {
		attempt, cancel := context.WithTimeout(ctx, requestTimeout)
		err := f(attempt)
		cancel()
		api, _ := errors.AsType[*jetstream.APIError](err)
		isFinal := api != nil && api.Code < 500 && api.Code != http.StatusTooManyRequests || errors.Is(err, nats.ErrMaxPayload) || isFull(err)
		if err == nil || isFinal {
			return err
		}
		backoff.Wait(ctx)
		if ctx.Err() != nil {
			return err
		}
	}
}

// isFull goes by the text, as a full disk has the same code.
func isFull(err error) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && api.Description == "maximum bytes exceeded"
}

// Store appends data to the stream that has subject, once however often it has
// to be sent, and returns when the stream has acknowledged it.
func (c *Conn) Store(ctx context.Context, subject string, data []byte, options ...jetstream.PublishOpt) error {
	id, unsettled, tries := nuid.Next(), 0, 0
	err := persist(ctx, func(ctx context.Context) error {
		tries++
		_, err := c.js.Publish(ctx, Intake(subject), data, append(options, jetstream.WithMsgID(id))...)
		if api, ok := errors.AsType[*jetstream.APIError](err); ok && api.ErrorCode == stillStoring {
			unsettled++
			if unsettled%6 == 0 { // the leader that had it may be gone
				id = nuid.Next()
			}
			return errors.New(api.Description)
		}
		return err
	})
	// 10164 is how a cluster says the same, while the other write is under way.
	api, ok := errors.AsType[*jetstream.APIError](err)
	if ok && (api.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence || api.ErrorCode == 10164) {
		if tries > 1 {
			return ErrUnsure
		}
		return ErrConflict
	}
	if isFull(err) && tries == 1 { // or an earlier copy may have been stored
		return ErrFull
	}
	if err != nil {
		return fault.New(reachHint, "store in NATS: %w", err)
	}
	return nil
}

// StoreUntil is Store for a message that is of no use after expires.
func (c *Conn) StoreUntil(ctx context.Context, subject string, data []byte, expires time.Time) error {
	return c.Store(ctx, subject, data, jetstream.WithMsgTTL(max(time.Until(expires), 0).Round(time.Second)+10*time.Second))
}

// Replace is Store if subject's last message is still seq, where 0 means that
// it has none, and ErrConflict or ErrUnsure otherwise.
func (c *Conn) Replace(ctx context.Context, subject string, seq uint64, data []byte) error {
	return c.Store(ctx, subject, data, jetstream.WithExpectLastSequencePerSubject(seq))
}

// ReplaceBriefly is Replace for a subject's last message, which goes away once its readers have had time to see it.
func (c *Conn) ReplaceBriefly(ctx context.Context, subject string, seq uint64, data []byte) error {
	const lastsFor = 30 * time.Second
	return c.Store(ctx, subject, data, jetstream.WithExpectLastSequencePerSubject(seq), jetstream.WithMsgTTL(lastsFor))
}

// Piece returns one piece of a large job, from any copy of the stream.
func (c *Conn) Piece(ctx context.Context, subject string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	msg, err := c.RequestWithContext(ctx, "$JS.API.DIRECT.GET."+string(PieceStream.Of(FleetOf(subject)))+"."+subject, nil)
	if err != nil {
		return nil, err
	}
	if status := msg.Header.Get("Status"); status != "" {
		return nil, fmt.Errorf("NATS answered %s %s", status, msg.Header.Get("Description"))
	}
	return msg.Data, nil
}
