package journal

import (
	"context"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/minionshim/internal/clock"
)

// maxYield bounds how long receipts give way to returns.
const maxYield = time.Minute

// Ledger is the centre's record of jobs.
type Ledger interface {
	// StoreReceipts keeps trying until they are stored or refused, or ctx ends.
	StoreReceipts(ctx context.Context, receipts []message.Receipt) error
	// ReturnsUnderWay reports whether a return may be on its way to a master.
	ReturnsUnderWay() bool
}

// Run reports verdicts to ledger and forgets finished jobs, until ctx ends.
func (j *Journal) Run(ctx context.Context, ledger Ledger, vouched *clock.Clock, problems *tally.Tally) {
	var tidying sync.WaitGroup
	defer tidying.Wait()
	tidying.Go(func() {
		retry.Every(ctx, time.Minute, func() {
			reading, err := vouched.Await(ctx) // a clock that is ahead would forget jobs that can still be replayed
			if err == nil {
				problems.NoteError(ctx, "cannot tidy the job journal", j.tidy(reading))
			}
		})
	})
	for ctx.Err() == nil {
		if err := j.changed.Until(ctx, func() bool { return len(j.unreported()) > 0 }); err != nil {
			return
		}
		j.yieldToReturns(ctx, ledger)
		j.sendReceipts(ctx, ledger, problems)
	}
}

// yieldToReturns waits a moment, as a quick job needs no receipt: the bridge that takes its return writes one.
func (j *Journal) yieldToReturns(ctx context.Context, ledger Ledger) {
	if len(j.unreported()) < message.MaxReceipts {
		retry.Sleep(ctx, time.Second+retry.Upto(time.Second))
	}
	deadline := time.Now().Add(maxYield)
	for ctx.Err() == nil && ledger.ReturnsUnderWay() && time.Now().Before(deadline) {
		retry.Sleep(ctx, time.Second)
	}
}

func (j *Journal) sendReceipts(ctx context.Context, ledger Ledger, problems *tally.Tally) {
	entries := j.unreported()
	if len(entries) == 0 {
		return
	}
	var receipts []message.Receipt
	for _, e := range entries {
		receipts = append(receipts, message.Receipt{JID: e.JID, Verdict: e.Verdict, Retcode: e.Retcode})
	}
	err := ledger.StoreReceipts(ctx, receipts)
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		problems.Note("receipts refused", err)
	}
	if err := j.reported(entries); err != nil {
		problems.Note("cannot write the job journal", err)
	}
}
