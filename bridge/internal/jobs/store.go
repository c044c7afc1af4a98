package jobs

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt/target"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// A body up to maxInline travels with its head; shims fetch a larger one.
const maxInline = 16 << 10

// Store is a fleet's jobs and ledger in NATS.
type Store struct {
	Fleet string
	Conn  *bus.Conn
	Tally *tally.Tally
}

// listingOf returns a job's entry in the ledger.
func listingOf(head message.JobHead, hint target.Hint, job job) bus.LedgerEntry {
	entry := bus.LedgerEntry{
		Job: &head.ID, Bridge: head.Bridge, Issued: head.Issued, Expires: head.Expires, Target: &hint,
		Polls: job.polls(), IsTrial: job.isTrial(),
	}
	if job.note != nil {
		entry.Accepted = job.note.name
	}
	return entry
}

// list puts a job in the ledger.
func (s Store) list(ctx context.Context, jid string, entry bus.LedgerEntry) error {
	var writes errgroup.Group
	if entry.Polls != "" {
		writes.Go(func() error { return s.record(ctx, bus.PollEntry, entry.Polls, bus.LedgerEntry{}) })
	}
	return errors.Join(s.record(ctx, bus.JobEntry, jid, entry), writes.Wait())
}

// has reports whether the ledger has a matching entry of that kind for a jid.
func (s Store) has(ctx context.Context, kind bus.LedgerKind, jid string, matches func(bus.LedgerEntry) bool) (found bool, err error) {
	look := func(m bus.Stored) {
		entry, err := bus.Decode[bus.LedgerEntry](m.Data)
		found = found || err == nil && matches(entry)
	}
	err = s.Conn.Scan(ctx, bus.Reader{Stream: bus.LedgerStream.Of(s.Fleet), Filter: bus.Ledger(s.Fleet, kind, jid), Each: look})
	return found, err
}

// queue tries until ctx ends. After bus.ErrFull no minion gets the job.
func (s Store) queue(ctx context.Context, head message.JobHead, sealed wire.Job, hint target.Hint) error {
	if len(sealed.Body) > maxInline {
		if err := s.putPieces(ctx, head, sealed.Body); err != nil {
			return err
		}
		sealed.Body = nil
	}
	return s.put(ctx, bus.Jobs(s.Fleet), bus.Encode(bus.JobMessage{Job: &sealed, Target: hint}), head.Expires)
}

func (s Store) putPieces(ctx context.Context, head message.JobHead, body []byte) error {
	// A part of a job that does not fit would keep smaller ones out until it has expired.
	if err := s.Conn.CheckRoom(ctx, bus.PieceStream.Of(s.Fleet), len(body)+len(body)/64); errors.Is(err, bus.ErrFull) {
		return err
	}
	var pieces errgroup.Group
	pieces.SetLimit(8)
	for i := range message.Pieces(len(body)) {
		pieces.Go(func() error { return s.put(ctx, bus.Piece(s.Fleet, head.ID, i), message.Piece(body, i), head.Expires) })
	}
	return pieces.Wait()
}

func (s Store) put(ctx context.Context, subject string, data []byte, expires time.Time) error {
	return s.keepTrying(ctx, func() error { return s.Conn.StoreUntil(ctx, subject, data, expires) })
}

func (s Store) record(ctx context.Context, kind bus.LedgerKind, jid string, entry bus.LedgerEntry) error {
	return s.keepTrying(ctx, func() error { return s.Conn.Store(ctx, bus.Ledger(s.Fleet, kind, jid), bus.Encode(entry)) })
}

// keepTrying stores until ctx ends. Readers drop a second copy.
func (s Store) keepTrying(ctx context.Context, store func() error) error {
	for isFirst := true; ; isFirst = false {
		err := store()
		if err == nil || isFirst && errors.Is(err, bus.ErrFull) {
			return err
		}
		if errors.Is(err, bus.ErrFull) {
			err = errors.New("the fleet's stream is full, and may have an earlier copy")
		}
		retry.Sleep(ctx, time.Second)
		if ctx.Err() != nil {
			return err
		}
		s.Tally.Note("job waits for NATS", err)
	}
}
