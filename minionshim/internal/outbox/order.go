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
	// backlog is how many events must wait before a return may pass them.
	backlog = 16
)

// head is the entry that a lane is at.
type head struct {
	number uint64
	sent   time.Time // zero while it waits for other lanes
}

// awaitEarlier keeps the minion's order across lanes, as every master shows the events that the others have taken.
func (o *Outbox) awaitEarlier(ctx context.Context, it item, isReturn bool) {
	began := time.Now()
	o.setHead(it, time.Time{})
	for ctx.Err() == nil && !it.lane.ahead {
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
	o.setHead(it, time.Now())
}

// forgiveWaits starts every lane's stuckAfter anew. An entry is not stuck for having had no master, as no other had one.
func (o *Outbox) forgiveWaits() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for l, first := range o.heads {
		if !first.sent.IsZero() {
			o.heads[l] = head{first.number, time.Now()}
		}
	}
}

func (o *Outbox) setHead(it item, sent time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.heads[it.lane] = head{it.number, sent}
	o.changed.Fire()
}

func (o *Outbox) hasBacklog() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	events := 0
	for _, queue := range o.lanes {
		for _, it := range queue {
			if it.isEvent {
				events++
			}
			if events >= backlog {
				return true
			}
		}
	}
	return false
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
