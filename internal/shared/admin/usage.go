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
func (c *Console) Usage(ctx context.Context, fleet string) (Usage, error) {
	const period = time.Minute
	if err := c.checkFleet(fleet); err != nil || len(c.served(fleet)) == 0 {
		return Usage{}, err
	}
	sizes, err := c.conn.SizesOf(ctx, fleet)
	if err != nil {
		return Usage{}, err
	}
	since := time.Now().Add(-period)
	jobs, err := c.conn.Count(ctx, bus.Reader{Stream: bus.LedgerStream.Of(fleet), Filter: allJobs(fleet), Since: since})
	if err != nil {
		return Usage{}, err
	}
	if err := c.rollCall(ctx, fleet); err != nil {
		return Usage{}, err
	}
	used := Usage{
		Connections: c.presence.Connections(fleet, ""), Jobs: float64(jobs) / period.Seconds(),
		InFlight: sizes.InFlight, Stored: sizes.Stored, History: sizes.History,
	}
	for _, gateway := range c.presence.Gateways() {
		used.Requests = max(used.Requests, float64(gateway.Requests[fleet]))
	}
	_, used.Minions = c.roster.CountEntries(fleet)
	for _, m := range c.roster.Select(identity.Name{Fleet: fleet}) {
		if m.Enrolled.After(since) {
			used.Enrolments += 1 / period.Seconds()
		}
	}
	return used, nil
}
