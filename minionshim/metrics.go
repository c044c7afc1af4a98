package minionshim

import (
	"context"

	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/shared/metrics"
)

func (s *shim) measure(ctx context.Context) {
	part := s.Metrics.Part("shim")
	part.Basics(func() bool {
		status, problem := s.status(ctx)
		return status.Connected && problem == nil
	}, s.identity.Current, s.tally)
	s.verdicts = metrics.Counters(part, "jobs_total", "Jobs, by what became of them.", "verdict", message.Delivered, message.Expired, message.Cancelled)
	gauge := func(name, help string, read func(Status) float64) {
		part.Gauge(name, help, func() float64 {
			status, _ := s.status(ctx)
			return read(status)
		})
	}
	gauge("connected", "1 if it has a connection to a gateway.", func(s Status) float64 { return metrics.Bool(s.Connected) })
	gauge("minion_connected", "1 if salt-minion listens for jobs.", func(s Status) float64 { return metrics.Bool(s.MinionConnected) })
	gauge("jobs_waiting", "Jobs that the minion has yet to be given.", func(s Status) float64 { return float64(s.WaitingJobs) })
	gauge("outbox_messages", "Returns and events that no master has taken yet.", func(s Status) float64 { return float64(s.OutboxMessages) })
	gauge("outbox_set_aside", "Returns and events that wait for an operator.", func(s Status) float64 { return float64(s.OutboxSetAside) })
	gauge("outbox_bytes", "The size of the outbox.", func(s Status) float64 { return float64(s.OutboxBytes) })
}
