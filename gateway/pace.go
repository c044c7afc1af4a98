package gateway

import (
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// maxPause is how long a shim is left unread for its fleet's quota. Beyond that its request is refused.
const maxPause = 2 * time.Second

// paceRequest slows the shims of a fleet that is over its quota, by not reading. A large request counts as several.
func (g *gateway) paceRequest(f *fleet, size int) error {
	n, now := 1+size/bus.MessageWeight, time.Now()
	f.requests.count.Add(uint64(n))
	turn := g.requestRates.Of(f.name, g.quotasOf(f.name).Requests, record.Burst).ReserveN(now, n)
	wait := turn.DelayFrom(now)
	if wait == 0 {
		return nil
	}
	over := g.meters.refuse(f.name, record.RequestsQuota)
	if wait > maxPause {
		turn.CancelAt(now)
		return over
	}
	retry.Sleep(g.life, wait)
	return nil
}

// rateMeter says how often something has lately happened. The sweep calls sample.
type rateMeter struct {
	count     atomic.Uint64 // since the last sample
	perSecond atomic.Uint64
}

func (m *rateMeter) sample() {
	now := m.count.Swap(0) * uint64(time.Second/sweepEvery)
	m.perSecond.Store((3*m.perSecond.Load() + now) / 4)
}
