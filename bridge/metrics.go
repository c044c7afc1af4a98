package bridge

import (
	"sync/atomic"

	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/shared/metrics"
)

type meters struct {
	jobs, lost, returns *atomic.Uint64
	requests            func(message.Status)
}

func (b *bridge) measure() {
	part := b.Metrics.Part("bridge")
	part.Basics(func() bool { return b.health.state().why == nil }, b.Identity.Current, b.tally)
	b.meters = meters{
		jobs:    part.Counter("jobs_total", "Jobs of the master that NATS has stored."),
		lost:    part.Counter("jobs_lost_total", "Jobs of the master that never reached NATS."),
		returns: part.Counter("returns_total", "Returns that the master has taken."),
		requests: metrics.Counters(part, "requests_total", "Requests of minions, by how they ended.", "status",
			message.OK, message.Declined, message.Refused, message.Untaken, message.Unsure),
	}
	b.master.Timed = part.Timer("master_call_seconds", "Time that the master took to answer a call.")
	part.Gauge("master_up", "1 if the master can take returns.", func() float64 { return metrics.Bool(b.health.state().up) })
	part.Gauge("jobs_waiting", "Jobs that NATS has yet to store.", func() float64 { return float64(len(b.jobs.all())) })
	part.Gauge("requests_open", "Requests that wait for the master, or are being served.", func() float64 {
		b.exchanges.mu.Lock()
		defer b.exchanges.mu.Unlock()
		return float64(b.exchanges.count)
	})
}

// lose reports a job that will never be queued.
func (b *bridge) lose(err error, args ...any) {
	if err != nil {
		b.meters.lost.Add(1)
		b.note("job lost before it was queued", err, args...)
	}
}
