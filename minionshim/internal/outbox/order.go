package outbox

import (
	"context"
	"time"

	"github.com/saltgate/saltgate/internal/base/wake"
)

const (
	// stuckAfter is how long an entry may be under way before later ones in other lanes stop waiting for it.
	stuckAfter = 3 * time.Second
	// maxReturnWait keeps a backlog of events from holding up a return, for which somebody may be waiting.
	maxReturnWait = time.Second
)

// head is the entry that a lane is at.
type head struct {
	number uint64
	sent   time.Time // zero while it waits for other lanes
}

// awaitEarlier keeps the minion's order across lanes, as every master shows the events that the others have taken.
func (o *Outbox) awaitEarlier(ctx context.Context, it item, isReturn bool) {
	began := time.Now()
	for ctx.Err() == nil {
		changed := o.changed.Next()
		wait := o.waitForEarlier(it)
		if isReturn {
			wait = min(wait, maxReturnWait-time.Since(began))
		}
		if wait <= 0 {
			break
		}
		wake.Within(ctx, changed, wait)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.heads[it.lane] = head{it.number, time.Now()}
	o.changed.Fire()
}

// waitForEarlier returns how long it is until every earlier entry counts as stuck.
func (o *Outbox) waitForEarlier(it item) (wait time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for l, queue := range o.lanes {
		first, isUnderWay := o.heads[l]
		if !isUnderWay && len(queue) > 0 {
			first = head{number: queue[0].number}
		}
		switch {
		case l == it.lane || first.number == 0 || first.number > it.number:
		case first.sent.IsZero():
			wait = stuckAfter
		default:
			wait = max(wait, stuckAfter-time.Since(first.sent))
		}
	}
	return wait
}
