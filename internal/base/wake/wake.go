// Package wake wakes goroutines that wait for some state to change.
package wake

import (
	"context"
	"sync"
	"time"
)

// Signal tells every waiter that something happened. The zero value is ready.
type Signal struct {
	mu   sync.Mutex
	next chan struct{}
}

// Next returns a channel that the next Fire closes. Take it before looking at
// the state, or a change in between is missed.
func (c *Signal) Next() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.next == nil {
		c.next = make(chan struct{})
	}
	return c.next
}

// Fire wakes the waiters. Call it after changing the state.
func (c *Signal) Fire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.next != nil {
		close(c.next)
		c.next = nil
	}
}

// Until returns once done reports true, asking again after each Fire, or with
// the cause of ctx's end.
func (c *Signal) Until(ctx context.Context, done func() bool) error {
	for {
		next := c.Next()
		if done() {
			return nil
		}
		select {
		case <-next:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Within returns when signal is closed, limit has passed or ctx ends.
func Within(ctx context.Context, signal <-chan struct{}, limit time.Duration) {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-signal:
	case <-timer.C:
	case <-ctx.Done():
	}
}

// Fired reports whether signal is closed, and does not wait.
func Fired(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// Whenever yields each time that Until returns, as long as ctx has not ended.
func (c *Signal) Whenever(ctx context.Context, due func() bool) func(yield func() bool) {
	return func(yield func() bool) {
		for {
			err := c.Until(ctx, due)
			if err != nil || ctx.Err() != nil {
				return
			}
			if !yield() {
				return
			}
		}
	}
}

// Gather waits for one item, and then takes up to limit of those that are waiting. It returns nil if ctx ends first.
func Gather[T any](ctx context.Context, items <-chan T, limit int) (all []T) {
	select {
	case item := <-items:
		all = append(all, item)
	case <-ctx.Done():
		return nil
	}
	for len(all) < limit {
		select {
		case item := <-items:
			all = append(all, item)
		default:
			return all
		}
	}
	return all
}
