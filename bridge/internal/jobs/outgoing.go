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
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// outgoingJob lies in a file while it is listed and queued. Those are two writes, and a bridge may end before either has
// been answered. The next bridge makes the same two again. Readers drop a second copy, where a job that was sealed anew
// would run again.
type outgoingJob struct {
	Sealed  wire.Job        `msgpack:"sealed"`
	Listing bus.LedgerEntry `msgpack:"listing"`
}

func (p *Publisher) outgoingPath() string {
	return filepath.Join(p.Notes.CacheDir(), "saltgate", "outgoing")
}

// keepOutgoing does not wait for the disk, as the master's note does not either. A failure does not hold the job up.
func (p *Publisher) keepOutgoing(ctx context.Context, outgoing outgoingJob) {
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

func (p *Publisher) readOutgoing() (outgoing outgoingJob, head message.JobHead, err error) {
	data, err := masterfs.ReadFile(p.outgoingPath())
	if err != nil {
		return outgoing, head, err
	}
	outgoing, err = bus.Decode[outgoingJob](data)
	if err != nil || outgoing.Listing.Target == nil {
		return outgoing, head, errors.New("the copy that an earlier bridge has left is damaged")
	}
	head, err = message.PeekJob(outgoing.Sealed)
	return outgoing, head, err
}

func (p *Publisher) queueOutgoing(ctx context.Context, outgoing outgoingJob, head message.JobHead) error {
	if time.Now().After(head.Expires) {
		return errors.New("a bridge ended as it queued the job, which has expired since")
	}
	untilExpiry, cancel := context.WithDeadline(ctx, head.Expires)
	defer cancel()
	var isRefused, isCancelled bool
	err := p.Store.keepTrying(untilExpiry, func() (err error) {
		isRefused, isCancelled, err = p.Store.objections(untilExpiry, head)
		return err
	})
	if err != nil {
		return err
	}
	if !isRefused { // a refusal is only of the entries before it
		if err := p.Store.list(untilExpiry, head.JID, outgoing.Listing); err != nil {
			return err
		}
	}
	p.inherited = filepath.Base(outgoing.Listing.Accepted)
	p.Notes.done(ctx, &note{name: p.inherited})
	if isRefused || isCancelled {
		return nil
	}
	if err := p.Store.queue(untilExpiry, head, outgoing.Sealed, *outgoing.Listing.Target); err != nil {
		return err
	}
	p.noteQueued(head)
	return nil
}

// objections reports whether the ledger has a refusal of a job, and whether it has a cancellation.
func (s Store) objections(ctx context.Context, head message.JobHead) (isRefused, isCancelled bool, err error) {
	isOfJob := func(entry bus.LedgerEntry) bool { return entry.Job != nil && *entry.Job == head.ID }
	isRefused, err = s.has(ctx, bus.RefusalEntry, head.JID, isOfJob)
	if err != nil {
		return false, false, err
	}
	isCancelled, err = s.has(ctx, bus.CancelEntry, head.JID, func(bus.LedgerEntry) bool { return true })
	return isRefused, isCancelled, err
}
