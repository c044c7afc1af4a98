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
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/journal"
	"github.com/saltgate/saltgate/minionshim/internal/local"
	"github.com/saltgate/saltgate/minionshim/internal/route"
	"github.com/saltgate/saltgate/minionshim/internal/state"
)

// Deliverer hands jobs to the minion. Its fields are set before Run.
type Deliverer struct {
	Queue   *Queue
	Opener  *Opener
	Journal *journal.Journal
	Router  *route.Router
	Ends    *EndWatch
	Minion  *local.Server
	Count   func(message.Verdict)
	Dir     string // the shim's
	Log     *slog.Logger
	Tally   *tally.Tally
}

var (
	errExpired = errors.New("it has expired")
	errRan     = fault.New("nothing is wrong if this host was rolled back to a snapshot, or is a clone", "the centre says that it has run here")
)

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
	vouched, err := d.Opener.View.Clock.Await(job.ctx)
	if err != nil {
		return context.Cause(job.ctx)
	}
	if fresh, err := d.Journal.MayRun(head, vouched); !fresh {
		return err
	}
	now := vouched.At(time.Now())
	if head.Issued.Sub(now) > identity.Backdate {
		return fault.New("set the clock of its bridge", "it was issued at %s, and it is %s", fault.Time(head.Issued), fault.Time(now))
	}
	ctx, cancel := context.WithTimeoutCause(job.ctx, head.Expires.Sub(now), errExpired)
	defer cancel()
	load, err := d.prepare(ctx, job, head)
	if err == nil {
		err = d.checkNotRun(ctx, head, vouched.At(job.linked))
	}
	if err == nil {
		err = d.reserve(ctx, entryOf(head))
	}
	if cause := context.Cause(ctx); err != nil && cause != nil && !errors.Is(err, cause) {
		err = fmt.Errorf("%w (%w)", cause, err)
	}
	if err == nil {
		err = d.checkNotExpired(job.ctx, head)
	}
	return d.decide(head, load, err)
}

func entryOf(head message.JobHead) journal.Entry {
	return journal.Entry{ID: head.ID, JID: head.JID, Bridge: head.Bridge, Issued: head.Issued, Expires: head.Expires, Verdict: message.Unknown}
}

// checkNotRun asks about a job from before this connection. The journal cannot tell, if the host has been rolled back
// to a snapshot since.
func (d *Deliverer) checkNotRun(ctx context.Context, head message.JobHead, linked time.Time) error {
	if head.Issued.After(linked) || d.Journal.Find(head.JID).JID != "" {
		return nil
	}
	wasGiven, err := d.Opener.WasGiven(ctx, head)
	if wasGiven {
		return errRan
	}
	return err
}

// checkNotExpired looks at the clock once more, as a deadline stands still while the host sleeps.
func (d *Deliverer) checkNotExpired(ctx context.Context, head message.JobHead) error {
	vouched, err := d.Opener.View.Clock.Await(ctx)
	if err != nil || vouched.At(time.Now()).After(head.Expires) {
		return errExpired
	}
	return nil
}

// decide hands the job over unless err says why not, and records its verdict.
func (d *Deliverer) decide(head message.JobHead, load salt.Map, err error) error {
	entry := entryOf(head)
	switch {
	case errors.Is(err, errRan):
		entry.Reported = true
		return errors.Join(err, d.Journal.Decide(entry))
	case errors.Is(err, errExpired):
		entry.Verdict = message.Expired
		err = fault.New("for hosts that are often away, raise `saltgate ca fleet --job-expiry`",
			"%w: it was good until %s", err, fault.Time(head.Expires))
	case errors.Is(err, errCancelled):
		entry.Verdict = message.Cancelled
	case err != nil:
		return err
	default:
		d.Router.Delivering(head.JID, head.Bridge, load)
		d.Ends.delivering(head.JID, load)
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
		unfit = d.Opener.View.Manifest().Value.Fresh(d.Opener.View.Clock.Now())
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
		state.MakeRoom(d.Dir)
		err := d.Journal.Reserve(entry)
		if err == nil {
			return nil
		}
		d.Tally.Note("job waits for the disk", fault.WithHint(err, "make room in "+d.Dir))
		state.ReleaseRoom(d.Dir)
		retry.Sleep(ctx, time.Second)
	}
}
