package gateway

import (
	"context"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/share"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	// readWait outlasts the search for a near consumer in a cluster.
	readWait = 8 * time.Second
	// readOn is how long a fleet's jobs are still read after its last shim has left.
	readOn = time.Minute
)

var errJobsUnread = fault.GatewayNATS.New("see the logs of the gateway and the CA", "the gateway cannot read the fleet's jobs from NATS")

// jobReaders reads the jobs of the fleets that have shims here.
type jobReaders struct {
	bus.Tails
	memory share.Pool
	rates  share.Rates
}

func (g *gateway) quotasOf(fleet string) record.Quotas {
	return g.roster.Manifest(fleet).Value.Quotas.OrDefaults()
}

func (g *gateway) jobReader(name string) bus.Reader {
	f := g.fleet(name)
	return bus.Reader{Stream: bus.JobStream.Of(name), Filter: bus.Jobs(name), Each: func(stored bus.Stored) {
		isLive := g.jobs.IsLive(name)
		if isLive {
			g.paceJobs(name)
		}
		g.takeJob(f, stored, isLive)
	}}
}

// paceJobs holds back a fleet whose bridges do not keep to its quota. Its jobs wait in its own stream.
func (g *gateway) paceJobs(fleet string) {
	wait := g.jobs.rates.Of(fleet, g.quotasOf(fleet).Jobs, record.Burst).Reserve().Delay()
	if wait > 0 {
		g.tally.Note("job held back", g.meters.refuse(fleet, record.JobsQuota))
		retry.Sleep(g.life, wait)
	}
}

// awaitJobs returns once all of a fleet's jobs have been read. Before that, a shim could be given one that has been cancelled.
func (g *gateway) awaitJobs(f *fleet) error {
	f.needed.Store(new(time.Now()))
	g.jobs.Start(g.life, g.conn, f.name)
	ctx, cancel := context.WithTimeout(g.life, readWait)
	defer cancel()
	if err := g.jobs.AwaitLive(ctx, f.name); err != nil {
		return errJobsUnread
	}
	return nil
}

// reviewReaders stops those that no shim needs. It sends away the shims whose jobs cannot be read, as another gateway may do better.
func (g *gateway) reviewReaders() {
	now := time.Now()
	for _, f := range g.allFleets() {
		hasShims := f.size() > 0
		if hasShims {
			f.needed.Store(&now)
		}
		if !hasShims || g.jobs.IsLive(f.name) {
			f.lastRead = now
		}
		if now.Sub(f.lastRead) > shedAfter {
			f.dismissAll(errJobsUnread)
		}
	}
	g.jobs.StopIf(func(name string) bool { return time.Since(*g.fleet(name).needed.Load()) > readOn })
}
