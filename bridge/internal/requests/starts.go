package requests

import (
	"context"
	"errors"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/saltgate/saltgate/bridge/internal/master"
)

const (
	// maxStarts leaves most of the bridge's places to returns and requests.
	maxStarts = 2048
	// startsName stands for all start events in the rotation. No id has a slash.
	startsName = "/starts"
)

// startPacer paces start events, each of which may set a reactor to work.
type startPacer struct {
	waiting atomic.Int32
	next    chan struct{} // held by the one that is next
	pace    *rate.Limiter
}

func newStartPacer(perSecond float64) *startPacer {
	return &startPacer{next: make(chan struct{}, 1), pace: rate.NewLimiter(rate.Limit(perSecond), 1)}
}

// turn has all start events queue as one minion among those that ask for pillar and files. So the busier the master
// is, the fewer it gets.
func (p *startPacer) turn(ctx context.Context, turns *master.Scheduler) (release func(), err error) {
	waiting := p.waiting.Add(1)
	defer p.waiting.Add(-1)
	if waiting > maxStarts {
		return nil, errors.New("many start events are waiting")
	}
	select {
	case p.next <- struct{}{}:
		defer func() { <-p.next }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if err := p.pace.Wait(ctx); err != nil {
		return nil, err
	}
	return turns.Turn(ctx, master.Queries, startsName)
}
