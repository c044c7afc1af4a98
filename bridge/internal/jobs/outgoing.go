package jobs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/masterfs"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// Listing a job and queuing it are two writes, and a bridge may end between them. So the sealed job lies in a file
// meanwhile, and the next bridge queues those same bytes. Readers drop a second copy, where a job that was sealed anew
// would run again.

func (p *Publisher) outgoingPath() string {
	return filepath.Join(p.Notes.CacheDir(), "saltgate", "outgoing")
}

// keepOutgoing does not wait for the disk, as the master's note does not either. A failure does not hold the job up.
func (p *Publisher) keepOutgoing(ctx context.Context, outgoing bus.JobMessage) {
	err := masterfs.CreateFile(p.outgoingPath(), bus.Encode(outgoing), 0o600)
	p.Store.Tally.NoteError(ctx, "copy of a job not kept", err)
}

// dropOutgoing leaves the file to the next bridge if this one is stopping.
func (p *Publisher) dropOutgoing(ctx context.Context) {
	if ctx.Err() == nil {
		p.Store.Tally.NoteError(ctx, "copy of a job not removed", masterfs.Remove(p.outgoingPath()))
	}
}

// finishOutgoing queues the job that an earlier bridge has left, if there is one.
func (p *Publisher) finishOutgoing(ctx context.Context) {
	if !p.Notes.MayRun() {
		return
	}
	outgoing, head, err := p.readOutgoing()
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	if err == nil {
		err = p.queueOutgoing(ctx, outgoing, head)
	}
	err = fault.WithHint(err, "see its verdicts with `saltgate jobs`, and run it again where it has not run")
	p.Store.Tally.NoteError(ctx, "job may not have been queued", err, "jid", fmt.Sprintf("%.64s", head.JID))
	p.dropOutgoing(ctx)
}

func (p *Publisher) readOutgoing() (outgoing bus.JobMessage, head message.JobHead, err error) {
	data, err := masterfs.ReadFile(p.outgoingPath())
	if err != nil {
		return outgoing, head, err
	}
	outgoing, err = bus.Decode[bus.JobMessage](data)
	if err != nil || outgoing.Job == nil {
		return outgoing, head, errors.New("the copy that an earlier bridge has left is damaged")
	}
	head, err = message.PeekJob(*outgoing.Job)
	return outgoing, head, err
}

func (p *Publisher) queueOutgoing(ctx context.Context, outgoing bus.JobMessage, head message.JobHead) error {
	if time.Now().After(head.Expires) {
		return errors.New("a bridge ended as it queued the job, which has expired since")
	}
	untilExpiry, cancel := context.WithDeadline(ctx, head.Expires)
	defer cancel()
	var isDue bool
	err := p.Store.keepTrying(untilExpiry, func() (err error) {
		isDue, err = p.Store.isDue(untilExpiry, head)
		return err
	})
	if err != nil || !isDue {
		return err
	}
	if err := p.Store.queue(untilExpiry, head, *outgoing.Job, outgoing.Target); err != nil {
		return err
	}
	p.noteQueued(head)
	return nil
}

// isDue reports whether the ledger lists a job, and has neither a refusal nor a cancellation of it.
func (s Store) isDue(ctx context.Context, head message.JobHead) (bool, error) {
	isOfJob := func(entry bus.LedgerEntry) bool { return entry.Job != nil && *entry.Job == head.ID }
	isListed, err := s.has(ctx, bus.JobEntry, head.JID, isOfJob)
	if err != nil || !isListed {
		return false, err
	}
	isRefused, err := s.has(ctx, bus.RefusalEntry, head.JID, isOfJob)
	if err != nil || isRefused {
		return false, err
	}
	isCancelled, err := s.has(ctx, bus.CancelEntry, head.JID, func(bus.LedgerEntry) bool { return true })
	return err == nil && !isCancelled, err
}
