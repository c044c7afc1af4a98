package bridge

import (
	"context"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
)

// drain takes no new requests, and finishes the jobs and requests that it has.
// For the last part of the window it takes no returns either, since one that
// is cut off at the master is sent again.
func (b *bridge) drain() {
	idleWithin := func(d time.Duration) bool {
		window, cancel := context.WithTimeout(b.life, d)
		defer cancel()
		for retry.Sleep(window, 250*time.Millisecond) {
			if _, waiting := b.jobs.first(); !waiting && b.exchanges.size() == 0 && !b.heralding.Load() {
				return true
			}
		}
		return false
	}
	b.health.update(func() { b.health.draining = true })
	b.advertise()
	idle := idleWithin(b.Drain * 3 / 4)
	if b.health.update(func() { b.health.closing = true }); !idle || b.exchanges.size() > 0 {
		idleWithin(b.Drain / 4)
	}
	for _, p := range b.jobs.all() {
		b.note("job lost before it was queued", errDraining, "jid", p.load.Get("jid").Text())
	}
	b.health.update(func() { b.health.gone = true })
	b.advertise()
	_ = b.conn.FlushTimeout(time.Second) // or its adverts lapse
}
