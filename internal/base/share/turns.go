package share

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/saltgate/saltgate/internal/base/retry"
)

const (
	// partOfTime is what one customer's heavy work may take, after timeAtOnce without a pause.
	partOfTime = 0.25
	timeAtOnce = 10 * time.Second
	// maxCharge bounds what one piece of work counts for, since a long one may only have waited for a server that is down.
	maxCharge = 2 * time.Second
	// maxWait outlasts the longest pause of a user who does one thing at a time, who is therefore never refused.
	maxWait = time.Duration(float64(maxCharge)/partOfTime) + time.Second
)

// Turns bounds one user's heavy work, whose cost is not known beforehand.
type Turns struct {
	places       *semaphore.Weighted
	milliseconds *rate.Limiter
}

// NewTurns lets so many pieces of work run at once.
func NewTurns(places int64) Turns {
	return Turns{semaphore.NewWeighted(places), rate.NewLimiter(rate.Inf, 0)}
}

// NewTimedTurns also keeps the work to a quarter of the time.
func NewTimedTurns(places int64) Turns {
	return Turns{semaphore.NewWeighted(places), rate.NewLimiter(1000*partOfTime, int(timeAtOnce.Milliseconds()))}
}

// Take waits for a place, and until earlier work is paid for. The time until release is called then counts as work.
func (t Turns) Take(ctx context.Context) (release func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	if err := t.places.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	// One who will be refused waits too, as it would else ask again at once.
	retry.Sleep(ctx, t.milliseconds.ReserveN(time.Now(), 0).Delay())
	if ctx.Err() != nil {
		t.places.Release(1)
		return nil, ctx.Err()
	}
	began := time.Now()
	return func() {
		t.milliseconds.ReserveN(time.Now(), int(min(time.Since(began), maxCharge).Milliseconds()))
		t.places.Release(1)
	}, nil
}
