package jobs

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/bridge/internal/fleet"
	"github.com/saltgate/saltgate/bridge/internal/guard"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt/target"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	// A body up to maxInline travels with its head; shims fetch a larger one.
	maxInline = 16 << 10
	// keysWait is how long a job waits for a bridge that is still starting.
	keysWait = time.Minute
)

// Publisher seals the jobs of a Backlog, and stores them in order. Its fields are set before Run.
type Publisher struct {
	Backlog *Backlog
	Keyring *fleet.Keyring
	Roster  *fleet.Roster
	Store   Store
	Notes   *Notes
	Targets *Targets
	// Unsent is told of a job that its master has accepted, and that will never be queued.
	Unsent func(jid string, minions []string)
	Queued *atomic.Uint64
	Log    *slog.Logger
}

// Run publishes until ctx ends.
func (p *Publisher) Run(ctx context.Context) {
	var issued time.Time
	for {
		job, err := p.Backlog.first(ctx)
		if err != nil {
			return
		}
		issued = nextIssue(issued, job.read)
		p.take(ctx, job, issued)
		p.Backlog.pop()
	}
}

func (p *Publisher) take(ctx context.Context, job job, issued time.Time) {
	if job.called != nil {
		p.Store.Tally.NoteError(ctx, "minions that seem gone were not called", p.publishCall(ctx, job, issued))
		return
	}
	publish := p.publish
	if job.wasMissed {
		publish = p.publishMissed
	}
	err := publish(ctx, job, issued)
	switch {
	case err == nil:
		p.Notes.done(ctx, job.note)
	case job.wasMissed:
		p.Store.Tally.NoteError(ctx, "job waits for NATS", err)
		p.Notes.giveBack(job.note, false)
	default:
		p.Backlog.noteLost(ctx, err, "jid", fmt.Sprintf("%.64s", job.jid()))
		p.Notes.giveBack(job.note, true)
	}
}

// nextIssue dates a job. Shims refuse one that is not later than the one before, whatever the clock has done.
func nextIssue(last, read time.Time) time.Time {
	read = read.Round(0) // they see only the wall clock
	earliest := last.Add(time.Microsecond)
	if read.After(earliest) {
		return read
	}
	return earliest
}

func (p *Publisher) publish(ctx context.Context, job job, issued time.Time) error {
	if err := guard.CheckJID(job.jid()); err != nil {
		return err
	}
	starting, cancel := context.WithDeadline(ctx, issued.Add(keysWait))
	defer cancel()
	keys, err := p.Keyring.Await(starting)
	if err != nil {
		return err
	}
	manifest := keys.Manifest.Value
	head := headOf(job, keys, issued)
	if job.wasMissed {
		head.Expires = job.note.accepted.Add(manifest.JobExpiry)
	}
	sealed, err := keys.SealJob(&head, job.load)
	if err != nil {
		return err
	}
	// Only some kinds of target need the list, so it is made when it is read.
	activeMinions := func(yield func(string) bool) { slices.Values(p.Roster.ActiveMinions())(yield) }
	hint := target.Of(job.load, activeMinions)
	if time.Now().After(head.Expires) {
		return fault.New("run it again", "the bridge was held up for longer than the job's expiry of %s", manifest.JobExpiry)
	}
	if err := p.Store.queue(ctx, head, sealed, hint, job.note); err != nil {
		return err
	}
	p.Queued.Add(1)
	p.Log.Info("job queued", "jid", head.JID, "expires", head.Expires)
	return nil
}

// Store is a fleet's jobs and ledger in NATS.
type Store struct {
	Fleet string
	Conn  *bus.Conn
	Tally *tally.Tally
}

// queue tries until the job expires. The ledger comes first, so that no job runs without being listed there.
func (s Store) queue(ctx context.Context, head message.JobHead, sealed wire.Job, hint target.Hint, from *note) error {
	ctx, cancel := context.WithDeadline(ctx, head.Expires)
	defer cancel()
	entry := bus.LedgerEntry{Job: &head.ID, Bridge: head.Bridge, Issued: head.Issued, Expires: head.Expires, Target: &hint}
	if from != nil {
		entry.Accepted = from.name
	}
	if err := s.record(ctx, bus.JobEntry, head.JID, entry); err != nil {
		return err
	}
	if len(sealed.Body) > maxInline {
		if err := s.putPieces(ctx, head, sealed.Body); err != nil {
			return err
		}
		sealed.Body = nil
	}
	return s.put(ctx, bus.Jobs(s.Fleet), bus.Encode(bus.JobMessage{Job: &sealed, Target: hint}), head.Expires)
}

func (s Store) putPieces(ctx context.Context, head message.JobHead, body []byte) error {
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
	for {
		err := store()
		if err == nil {
			return nil
		}
		retry.Sleep(ctx, time.Second)
		if ctx.Err() != nil {
			return err
		}
		s.Tally.Note("job waits for NATS", err)
	}
}
