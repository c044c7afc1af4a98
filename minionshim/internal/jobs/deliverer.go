// Package jobs takes the jobs that gateways send to the minion.
//
// The uplink's readers fill a Queue. A Deliverer's Run takes one job at a time from it, has an Opener check and open
// it, notes it in the journal, and hands it over.
package jobs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/journal"
	"github.com/saltgate/saltgate/minionshim/internal/local"
	"github.com/saltgate/saltgate/minionshim/internal/route"
)

// Deliverer hands jobs to the minion. Its fields are set before Run.
type Deliverer struct {
	Queue   *Queue
	Opener  *Opener
	Journal *journal.Journal
	Router  *route.Router
	Minion  *local.Server
	Count   func(message.Verdict)
	Dir     string // the shim's, for errors
	Log     *slog.Logger
	Tally   *tally.Tally
}

var errExpired = errors.New("it has expired")

// Run hands jobs to the minion in order, each at most once.
func (d *Deliverer) Run(ctx context.Context) {
	for {
		job, err := d.Queue.First(ctx)
		if err != nil {
			return
		}
		unlink := context.AfterFunc(ctx, func() { job.stop(errOffline) })
		head, err := d.Opener.Verify(job)
		if err == nil {
			err = d.deliver(job, head)
		}
		unlink()
		if ctx.Err() != nil {
			return
		}
		if err != nil && !errors.Is(err, errOffline) {
			d.Tally.Note("job not run", err, "jid", fmt.Sprintf("%.64s", head.JID))
		}
		d.Queue.Finish(job)
	}
}

func (d *Deliverer) deliver(job *Job, head message.JobHead) error {
	if fresh, err := d.Journal.MayRun(head); !fresh {
		return err
	}
	ctx, cancel := context.WithDeadlineCause(job.ctx, head.Expires, errExpired)
	defer cancel()
	entry := journal.Entry{
		ID: head.ID, JID: head.JID, Bridge: head.Bridge,
		Issued: head.Issued, Expires: head.Expires, Verdict: message.Unknown,
	}
	load, err := d.prepare(ctx, job, head)
	if err == nil {
		err = d.reserve(ctx, entry)
	}
	if cause := context.Cause(ctx); err != nil && cause != nil && !errors.Is(err, cause) {
		err = fmt.Errorf("%w (%w)", cause, err)
	}
	// The wall clock decides: a deadline stands still while a laptop sleeps.
	if err == nil && time.Now().After(head.Expires) {
		err = errExpired
	}
	switch {
	case errors.Is(err, errExpired):
		entry.Verdict = message.Expired
		err = fault.New("if it was not that late, set the clock; for hosts that are often away, raise `saltgate ca fleet --job-expiry`",
			"%w: it was good until %s, and this host's clock says %s", err, fault.Time(head.Expires), fault.Time(time.Now()))
	case errors.Is(err, errCancelled):
		entry.Verdict = message.Cancelled
	case err != nil:
		return err
	default:
		d.Router.Delivering(head.JID, head.Bridge, load)
		if err := d.Minion.Deliver(load); err != nil {
			return errors.Join(err, d.Journal.Decide(entry))
		}
		d.Log.Info("job delivered", "jid", head.JID, "bridge", head.Bridge)
		entry.Verdict = message.Delivered
	}
	d.Count(entry.Verdict)
	return errors.Join(err, d.Journal.Decide(entry))
}

// prepare waits for the minion and for a manifest that has not expired, and then unseals the job.
func (d *Deliverer) prepare(ctx context.Context, job *Job, head message.JobHead) (salt.Map, error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	if err := d.Minion.AwaitMinion(ctx); err != nil {
		return nil, errors.New("the minion is not running, or not ready")
	}
	var unfit error
	isFresh := func() bool {
		unfit = d.Opener.View.Manifest().Value.Fresh(time.Now())
		return unfit == nil
	}
	if err := d.Opener.View.Await(ctx, isFresh); err != nil {
		return nil, unfit
	}
	load, err := d.Opener.Unseal(ctx, job, head)
	if err == nil {
		err = d.Minion.AwaitMinion(ctx)
	}
	// Its bridge may have been revoked while it waited.
	if now := d.Opener.View.Manifest(); err == nil && now.Version != job.manifest {
		_, err = message.VerifyJob(job.Job, now.Value)
	}
	return load, err
}

// reserve puts the job on disk as "unknown", which is the verdict if the shim
// dies before the next. Without that record it may not be handed over.
func (d *Deliverer) reserve(ctx context.Context, entry journal.Entry) error {
	for {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		err := d.Journal.Reserve(entry)
		if err == nil {
			return nil
		}
		d.Tally.Note("job waits for the disk", fault.WithHint(err, "make room in "+d.Dir))
		retry.Sleep(ctx, time.Second)
	}
}
