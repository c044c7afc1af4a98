package bridge

import (
	"context"
	"errors"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/saltgate/saltgate/bridge/internal/master"
)

// DefaultStartRate is start events a second. A stock minion sends two.
const DefaultStartRate = 40

// maxStarts leaves most of the bridge's places to returns and requests.
const maxStarts = 2048

// startsName stands for all start events in the rotation. No id has a slash.
const startsName = "/starts"

// starts paces start events, each of which may set a reactor to work.
type starts struct {
	waiting *atomic.Int32
	next    chan struct{} // held by the one that is next
	pace    *rate.Limiter
}

func newStarts(perSecond float64) starts {
	return starts{new(atomic.Int32), make(chan struct{}, 1), rate.NewLimiter(rate.Limit(perSecond), 1)}
}

// turn has all start events queue as one minion among those that ask for pillar
// and files, so the busier the master is, the fewer it gets.
func (s starts) turn(ctx context.Context, turns *master.Scheduler) (release func(), err error) {
	defer s.waiting.Add(-1)
	if s.waiting.Add(1) > maxStarts {
		return nil, errors.New("many start events are waiting")
	}
	select {
	case s.next <- struct{}{}:
		defer func() { <-s.next }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if err := s.pace.Wait(ctx); err != nil {
		return nil, err
	}
	return turns.Turn(ctx, master.Queries, startsName)
}
