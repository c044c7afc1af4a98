// Package clock is the time by which a shim judges jobs and manifests. The host's clock may be anything, so this one
// starts from a time that a bridge or the CA has vouched for, and counts on with the monotonic clock.
//
// The uplink sets it, and any goroutine may read it.
package clock

import (
	"context"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/wake"
)

const (
	// Tolerance is how far two readings may differ and still agree.
	Tolerance = 2 * time.Second
	// maxAge bounds the drift of the monotonic clock.
	maxAge = 24 * time.Hour
)

// Reading is an answer to a question for the time.
type Reading struct {
	Said time.Time
	// Asked is the host's time when it asked. To count from there makes the clock run ahead by up to the round trip, and
	// never behind: whoever holds an answer back can only make jobs expire sooner.
	Asked time.Time
}

// At returns the vouched time at a moment that this process has read from the host's clock.
func (r Reading) At(moment time.Time) time.Time { return r.Said.Add(moment.Sub(r.Asked)) }

// IsUsable reports whether the monotonic clock has kept time since r. It stands still while the host sleeps, and the
// wall clock then jumps. That cannot be told from a clock that was set.
func (r Reading) IsUsable() bool {
	now := time.Now()
	return isUsable(now.Sub(r.Asked), now.Round(0).Sub(r.Asked.Round(0))) && !r.Said.IsZero()
}

func isUsable(byMonotonic, byWall time.Duration) bool {
	return (byWall-byMonotonic).Abs() <= Tolerance && byMonotonic < maxAge
}

// Clock is safe for concurrent use. The zero value knows no time.
type Clock struct {
	changed wake.Signal

	mu      sync.Mutex
	reading Reading
	doubted bool
	hint    Reading // a gateway's
}

func (c *Clock) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.changed.Fire()
}

// Set takes a vouched reading.
func (c *Clock) Set(r Reading) { c.update(func() { c.reading, c.doubted = r, false }) }

// Compare takes the time of a new connection's gateway, which is never trusted. If it disagrees the host may have been
// paused, or rolled back with its memory, so the time must be vouched for again.
func (c *Clock) Compare(gateway Reading) {
	c.update(func() {
		c.hint = gateway
		c.doubted = c.doubted || c.reading.At(gateway.Asked).Sub(gateway.Said).Abs() > Tolerance
	})
}

// Vouched returns the reading, and whether it still holds.
func (c *Clock) Vouched() (Reading, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reading, !c.doubted && c.reading.IsUsable()
}

// Await returns a reading that holds, once there is one.
func (c *Clock) Await(ctx context.Context) (r Reading, err error) {
	err = c.changed.Until(ctx, func() (holds bool) {
		r, holds = c.Vouched()
		return holds
	})
	return r, err
}

// Changed is closed when the clock is next set or doubted.
func (c *Clock) Changed() <-chan struct{} { return c.changed.Next() }

// Now returns the vouched time, or else the host's.
func (c *Clock) Now() time.Time {
	if r, holds := c.Vouched(); holds {
		return r.At(time.Now())
	}
	return time.Now().Round(0)
}

// Guess is Now for what no gateway could turn to harm. It prefers a gateway's word to the host's clock.
func (c *Clock) Guess() time.Time {
	c.mu.Lock()
	hint := c.hint
	c.mu.Unlock()
	if _, holds := c.Vouched(); !holds && hint.IsUsable() {
		return hint.At(time.Now())
	}
	return c.Now()
}

// Skew is how far the host's clock is ahead of Guess, or 0 if that is within what nobody minds.
func (c *Clock) Skew() time.Duration {
	const harmless = 20 * time.Second
	skew := time.Now().Round(0).Sub(c.Guess()).Round(time.Second)
	if skew.Abs() <= harmless {
		return 0
	}
	return skew
}
