// Package retry spaces out attempts so that a fleet does not make them in step.
package retry

import (
	"context"
	"math/rand/v2"
	"time"
)

// Backoff yields waits that double from Min to Max, each cut by up to half.
type Backoff struct {
	Min, Max time.Duration
	last     time.Duration
}

// Next returns the wait before the next attempt.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(2*b.last, b.Min), b.Max)
	return b.last - Upto(b.last/2)
}

// Reset starts again from Min.
func (b *Backoff) Reset() { b.last = 0 }

// Wait sleeps for Next, and reports false if ctx ended first.
func (b *Backoff) Wait(ctx context.Context) bool { return Sleep(ctx, b.Next()) }

// Upto returns a random duration from zero to d.
func Upto(d time.Duration) time.Duration {
	return rand.N(max(d, 0) + 1) //nolint:gosec // jitter is no secret
}

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	if d <= 0 { // under synctest, two timers that are due at once can crash Go 1.26's race detector
		return ctx.Err() == nil
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// Every calls f now, and again d after each call, until ctx ends.
func Every(ctx context.Context, d time.Duration, f func()) {
	f()
	for range Ticks(ctx, d) {
		f()
	}
}

// UntilBeat is the time to the next even second. Loops that poll by it wake an idle
// process once between them.
func UntilBeat() time.Duration {
	const beat = 2 * time.Second
	return beat - time.Duration(time.Now().UnixNano())%beat
}

// Do repeats step until it succeeds or ctx ends, and returns its last error.
func (b Backoff) Do(ctx context.Context, step func() error) error {
	for {
		err := step()
		if err == nil {
			return nil
		}
		b.Wait(ctx)
		if ctx.Err() != nil {
			return err
		}
	}
}

// Ticks yields after each wait of d, until ctx ends.
func Ticks(ctx context.Context, d time.Duration) func(yield func() bool) {
	return func(yield func() bool) {
		for {
			Sleep(ctx, d)
			if ctx.Err() != nil {
				return
			}
			if !yield() {
				return
			}
		}
	}
}

// Until asks done now, and again after each wait of d. It returns once done is true, or ctx has ended.
func Until(ctx context.Context, d time.Duration, done func() bool) {
	for !done() && ctx.Err() == nil {
		Sleep(ctx, d)
	}
}
