package gateway

import (
	"sync/atomic"

	"github.com/saltgate/saltgate/internal/protocol/record"
)

type meters struct {
	connections, jobs, calls *atomic.Uint64
	refuse                   record.Refuser
}

func (g *gateway) measure() {
	part := g.Metrics.Part("gateway")
	part.Basics(func() bool { return g.whyNotReady() == nil }, g.Identity.Current, g.tally)
	g.meters = meters{
		connections: part.Counter("connects_total", "Connections of shims that were admitted."),
		jobs:        part.Counter("jobs_total", "Jobs read from NATS."),
		calls:       part.Counter("calls_total", "Steps of requests that were passed to a bridge."),
		refuse:      g.refusals.OfQuotas(part.QuotaRefusals()),
	}
	// Only the CA can add to the roster's fleets, and NATS could name any.
	byFleet := func(name, help string, read func(*fleet) int) {
		part.Gauges(name, help, "fleet", func() map[string]float64 {
			all := map[string]float64{}
			for _, name := range g.roster.Fleets() {
				all[name] = float64(read(g.fleet(name)))
			}
			return all
		})
	}
	byFleet("connections", "Shims that are connected.", (*fleet).size)
	byFleet("ready_bridges", "Bridges that take requests, as this gateway sees them.", (*fleet).readyBridges)
}

func (f *fleet) readyBridges() (n int) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	for _, h := range f.adverts {
		if h.bridge.Ready {
			n++
		}
	}
	return n
}
