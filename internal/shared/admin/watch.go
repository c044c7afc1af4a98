package admin

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/enrol"
)

const recentJobs = 15

// Watch is a Console that keeps up with the installation, and so answers at once.
type Watch struct {
	console *Console
	self    *enrol.Keeper
	urls    []string

	roster, sightings atomic.Bool // the stream has been read to its end

	mu   sync.Mutex
	jobs []Job // newest first
}

// NewWatch returns one that must be run.
func NewWatch(self *enrol.Keeper, urls []string) *Watch {
	console := newConsole(self.Current().Trust)
	console.watched = true
	return &Watch{console: console, self: self, urls: urls}
}

// Run follows NATS until ctx ends.
func (w *Watch) Run(ctx context.Context) {
	c := w.console
	conn, err := bus.Connect(ctx, w.urls, w.self.Current, w.self.Log)
	if err == nil {
		defer conn.Close()
		w.self.ReachedNATS(conn.ConnectedUrl())
		c.conn = conn
		err = c.listen()
	}
	if ctx.Err() != nil {
		return
	}
	if err != nil { // a roll call that fails leaves the subscriptions
		w.self.Log.Error("cannot watch NATS", fault.Attr(err))
		if conn == nil {
			return
		}
	}
	sightings := c.sightings()
	sightings.Live = w.sightings.Store
	var tails sync.WaitGroup
	for _, r := range []bus.Reader{
		c.roster.Reader(bus.Any, tally.New(w.self.Log), w.roster.Store), sightings,
		{Stream: bus.LedgerStream, Filter: bus.AllLedger(bus.Any, bus.JobEntry), Each: w.takeJob},
	} {
		tails.Go(func() { conn.Tail(ctx, r) })
	}
	tails.Wait()
}

func (w *Watch) takeJob(m bus.Stored) {
	e, err := bus.Decode[bus.LedgerEntry](m.Data)
	job := jobOf(m, e)
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil && !slices.ContainsFunc(w.jobs, func(j Job) bool { return j.JID == job.JID && j.Fleet == job.Fleet }) {
		w.jobs = append(w.jobs, job)
		slices.SortFunc(w.jobs, func(a, b Job) int { return b.Issued.Compare(a.Issued) })
		w.jobs = w.jobs[:min(len(w.jobs), recentJobs)]
	}
}

// Live reports whether its answers are of now.
func (w *Watch) Live() bool {
	return w.roster.Load() && w.sightings.Load() && w.console.conn.IsConnected()
}

// Status is every gateway and bridge.
func (w *Watch) Status() Status { return w.console.status() }

// Minions lists all but those that were removed or have left.
func (w *Watch) Minions() []Minion { return w.console.minions("", false) }

// Jobs returns the newest few, without their verdicts.
func (w *Watch) Jobs() []Job {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.jobs)
}

// Job is Console.Job.
func (w *Watch) Job(ctx context.Context, fleet, jid string) (Job, error) {
	if !w.Live() {
		return Job{}, fault.New("start NATS", "the ledger cannot be read")
	}
	return w.console.Job(ctx, fleet, jid)
}

// Expiries asks the CA.
func (w *Watch) Expiries(ctx context.Context) (caapi.Expiries, error) {
	return caapi.ListExpiries.Call(ctx, w.self.Client(), caapi.None{})
}
