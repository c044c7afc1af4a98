package admin

import (
	"context"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// Usage is how much of each quota a fleet uses.
type Usage struct {
	Minions     int     `json:"minions" jsonschema:"The active and the suspended ones."`
	Connections int     `json:"connections"`
	Enrolments  float64 `json:"enrolments_per_second" jsonschema:"Over the last minute."`
	Jobs        float64 `json:"jobs_per_second" jsonschema:"Over the last minute, with those that were refused."`
	Requests    float64 `json:"requests_per_second" jsonschema:"At its busiest gateway, over the last few seconds."`
	InFlight    int64   `json:"in_flight_bytes"`
	Stored      int64   `json:"stored_bytes"`
	Messages    float64 `json:"nats_messages_per_second" jsonschema:"That no minion has asked for, over about the last minute."`
	History     int64   `json:"history_bytes"`
}

// Usage measures one fleet. Only the CA knows its Messages.
func (w *Watch) Usage(ctx context.Context, fleet string) (Usage, error) {
	const period = time.Minute
	if err := w.Await(ctx, fleet, bus.Patience); err != nil || len(w.feed.served(fleet)) == 0 {
		return Usage{}, err
	}
	sizes, err := w.feed.conn.Load().SizesOf(ctx, fleet)
	if err != nil {
		return Usage{}, err
	}
	since := time.Now().Add(-period)
	jobs, err := w.feed.conn.Load().Count(ctx, bus.Reader{Stream: bus.LedgerStream.Of(fleet), Filter: bus.AllLedger(fleet, bus.JobEntry), Since: since})
	if err != nil {
		return Usage{}, err
	}
	used := Usage{
		Connections: w.feed.presence.Connections(fleet, ""), Jobs: float64(jobs) / period.Seconds(),
		InFlight: sizes.InFlight, Stored: sizes.Stored, History: sizes.History,
	}
	for _, gateway := range w.feed.presence.Gateways() {
		used.Requests = max(used.Requests, float64(gateway.Requests[fleet]))
	}
	_, used.Minions = w.feed.roster.CountEntries(fleet)
	for m := range w.feed.roster.Each(identity.Name{Fleet: fleet}) {
		if m.Enrolled.After(since) {
			used.Enrolments += 1 / period.Seconds()
		}
	}
	return used, nil
}
