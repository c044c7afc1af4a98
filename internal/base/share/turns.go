package share

import (
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"

	"github.com/saltgate/saltgate/internal/base/retry"
)

const (
	// UsualPart is the part of the time that one customer's heavy work may take.
	UsualPart = 0.25
	// timeAtOnce is how long work may go on without a pause.
	timeAtOnce = 10 * time.Second
	// maxCharge bounds what one piece of work counts for, since a long one may only have waited for a server that is down.
	maxCharge = 2 * time.Second
	// maxWait is the longest pause of a user who does one thing at a time, who is therefore never refused.
	maxWait = time.Duration(float64(maxCharge) / UsualPart)
)

// ErrTimeSpent means that the user's work has had its part of the time for now.
var ErrTimeSpent = errors.New("its share of the time is spent")

// Time keeps one user's work to a part of the time, for work whose cost is not known beforehand.
type Time struct{ milliseconds *rate.Limiter }

// NewTime returns one that allows part seconds of work in each second.
func NewTime(part float64) Time {
	return Time{rate.NewLimiter(rate.Limit(1000*part), int(timeAtOnce.Milliseconds()))}
}

// Begin waits until earlier work is paid for. The time until end is called then counts as work.
func (t Time) Begin(ctx context.Context) (end func(), err error) {
	wait := t.milliseconds.ReserveN(time.Now(), 0).Delay()
	// A refusal waits too, or the user would ask again at once.
	retry.Sleep(ctx, min(wait, maxWait))
	if wait > maxWait || ctx.Err() != nil {
		return nil, ErrTimeSpent
	}
	began := time.Now()
	return func() { t.milliseconds.ReserveN(time.Now(), int(min(time.Since(began), maxCharge).Milliseconds())) }, nil
}
