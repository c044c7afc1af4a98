package master

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/salt"
)

const (
	// A master that has answered nothing for this long is hung.
	hungAfter = 15 * time.Second
	pingEvery = 2 * time.Second
)

// Watch pings the master until ctx ends, and reports each outcome.
func (c *Client) Watch(ctx context.Context, report func(error)) {
	for ctx.Err() == nil {
		err := c.checkAlive(ctx)
		report(err)
		if err == nil {
			retry.Sleep(ctx, pingEvery)
			continue
		}
		c.Reread() // It may be restarting on other ports.
		retry.Sleep(ctx, 250*time.Millisecond)
	}
}

func (c *Client) checkAlive(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, hungAfter)
	defer cancel()
	err := c.ping(ctx)
	if ctx.Err() == nil {
		return err
	}
	// The pings may merely have queued behind requests that it does answer.
	if time.Since(*c.answered.Load()) < hungAfter {
		return nil
	}
	return fault.New("see the master's log and load", "the master has answered nothing for %s", hungAfter)
}

// ping returns the first outcome of a series of pings. A master deals requests
// to its workers in turn, busy or not, so one alone may wait behind a slow pillar.
func (c *Client) ping(ctx context.Context) error {
	var pings sync.WaitGroup
	defer pings.Wait()
	ctx, settle := context.WithCancelCause(ctx)
	defer settle(nil)
	answered := errors.New("answered")
	retry.Every(ctx, pingEvery, func() {
		pings.Go(func() {
			_, err := c.call(ctx, salt.Ping())
			settle(cmp.Or(err, answered))
		})
	})
	err := context.Cause(ctx)
	if errors.Is(err, answered) {
		return nil
	}
	return err
}
