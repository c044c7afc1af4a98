package jobs

import (
	"context"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/guard"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt/target"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// publishMissed queues a job that comes from its note, or reports it. After an error it must be tried again.
func (p *Publisher) publishMissed(ctx context.Context, job job, issued time.Time) error {
	if guard.CheckJID(job.jid()) != nil {
		return nil
	}
	keys, err := p.Keyring.Await(ctx)
	if err != nil {
		return err
	}
	if err := p.Roster.AwaitRead(ctx); err != nil {
		return err
	}
	expected := p.Targets.expectedOf(job.jid(), job.minions)
	if len(expected.minions) == 0 { // it is for minions that connect directly
		return nil
	}
	if err := p.Targets.record(ctx, expected); err != nil {
		return err
	}
	if job.note.name == p.inherited { // a node of NATS that lags may not show its entry yet
		return nil
	}
	isListed, err := p.Store.has(ctx, bus.JobEntry, job.jid(), func(entry bus.LedgerEntry) bool { return entry.Accepted == job.note.name })
	if err != nil || isListed { // an earlier run of the bridge has dealt with it
		return err
	}
	expires := job.note.accepted.Add(keys.Manifest.Value.JobExpiry)
	if !job.note.isLost && !job.note.isPartial && time.Now().Before(expires) {
		return p.publish(ctx, job, issued)
	}
	entry := bus.LedgerEntry{
		Job: &message.JobID{}, Bridge: keys.Self.Name.ID, Issued: job.note.accepted, Expires: expires, Target: &target.Hint{},
		Accepted: job.note.name, Unsent: true, Polls: job.polls(), IsTrial: job.isTrial(),
	}
	if err := p.Store.record(ctx, bus.JobEntry, job.jid(), entry); err != nil {
		return err
	}
	if !job.note.isLost {
		why := fault.New("run it again", "the master published it while the bridge was away, and it was never sent")
		p.Backlog.noteLost(ctx, why, "jid", job.jid())
	}
	p.Unsent(job.jid(), expected.minions)
	return nil
}
