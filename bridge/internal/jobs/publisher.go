package jobs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/fleet"
	"github.com/saltgate/saltgate/bridge/internal/guard"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/share"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/salt/target"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// keysWait is how long a job waits for a bridge that is still starting.
const keysWait = time.Minute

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
	Refuse record.Refuser
	// Queued is told of each job that NATS has stored, and Refused of each that a quota has kept back.
	Queued  func(jid string)
	Refused func(jid string, why error)
	Log     *slog.Logger

	rate      share.Rates
	inherited string // names the note of the job that an earlier bridge left, once that is in the ledger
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
	p.finishOutgoing(ctx) // first, as shims refuse a job that is older than their last
	if job.called != nil {
		p.Store.Tally.NoteError(ctx, "minions that seem gone were not called", p.publishCall(ctx, job, issued))
		return
	}
	publish := p.publish
	if job.wasMissed {
		publish = p.publishMissed
	}
	if job.note != nil {
		defer p.dropOutgoing(ctx) // after the note, from which alone the next bridge would seal the job anew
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
	listing := listingOf(head, hint, job)
	if job.note != nil {
		p.keepOutgoing(ctx, outgoingJob{Sealed: sealed, Listing: listing})
	}
	ctx, stop := context.WithDeadline(ctx, head.Expires)
	defer stop()
	if err := p.Store.list(ctx, head.JID, listing); err != nil { // first, so that no job runs without being in the ledger
		return err
	}
	isAllowed := p.rate.Of(head.Fleet, manifest.Quotas.OrDefaults().Jobs, record.Burst).Allow()
	if !isAllowed {
		return p.refuse(ctx, job, head, record.JobsQuota)
	}
	err = p.Store.queue(ctx, head, sealed, hint)
	if errors.Is(err, bus.ErrFull) {
		return p.refuse(ctx, job, head, record.InFlightQuota)
	}
	if err != nil {
		return err
	}
	p.noteQueued(head)
	return nil
}

func (p *Publisher) noteQueued(head message.JobHead) {
	p.Queued(head.JID)
	p.Log.Info("job queued", "jid", head.JID, "expires", head.Expires)
}

// refuse reports a job that is over a quota, and so is done with it.
func (p *Publisher) refuse(ctx context.Context, job job, head message.JobHead, quota record.Quota) error {
	if err := p.Store.record(ctx, bus.RefusalEntry, head.JID, bus.LedgerEntry{Job: &head.ID}); err != nil {
		return err
	}
	why := p.Refuse(head.Fleet, quota)
	p.Backlog.noteLost(ctx, why, "jid", head.JID)
	p.Refused(head.JID, why)
	p.Unsent(head.JID, p.Targets.expectedOf(head.JID, p.Notes.minionsOf(job.note)).minions)
	return nil
}
