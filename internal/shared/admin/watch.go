package admin

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

const recentJobs = 15

// Watch is a Console that keeps up with the installation, and so answers at once.
type Watch struct {
	console *Console
	self    *enrol.Keeper
	urls    []string

	roster             atomic.Bool // the stream has been read to its end
	sightings, ledgers bus.Tails
	fleetsChanged      wake.Signal

	mu   sync.Mutex
	jobs map[string][]Job // newest first; by fleet, and under "" of all
}

// NewWatch returns one that must be run.
func NewWatch(self *enrol.Keeper, urls []string) *Watch {
	console := newConsole(self.Current().Trust)
	console.watched = true
	w := &Watch{console: console, self: self, urls: urls, jobs: map[string][]Job{}}
	console.roster.OnManifest = func(m roster.Manifest) {
		w.forgetFleet(m)
		w.fleetsChanged.Fire()
	}
	w.sightings.ReaderOf = console.sightings
	w.ledgers.ReaderOf = func(fleet string) bus.Reader {
		return bus.Reader{Stream: bus.LedgerStream.Of(fleet), Filter: allJobs(fleet), Each: w.takeJob}
	}
	return w
}

// Run follows NATS until ctx ends.
func (w *Watch) Run(ctx context.Context) {
	c := w.console
	conn, err := bus.Connect(ctx, w.urls, w.self.Current, w.self.Log)
	if err == nil {
		defer conn.Close()
		w.self.ReachedNATS(conn.ConnectedUrl())
		c.conn = conn
		err = c.listen("")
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
	defer w.sightings.Stop()
	defer w.ledgers.Stop()
	tasks := task.NewGroup(ctx)
	defer tasks.Stop()
	tasks.Go(func(ctx context.Context) {
		conn.Tail(ctx, c.roster.Reader(bus.Any, tally.New(w.self.Log), w.roster.Store))
	})
	for ctx.Err() == nil {
		changed := w.fleetsChanged.Next()
		w.sightings.Follow(ctx, conn, append(c.served(""), identity.NoFleet))
		w.ledgers.Follow(ctx, conn, c.served(""))
		wake.Within(ctx, changed, time.Minute)
	}
}

func (w *Watch) takeJob(m bus.Stored) {
	e, err := bus.Decode[bus.LedgerEntry](m.Data)
	if err != nil {
		return
	}
	job := jobOf(m, e)
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, fleet := range []string{"", job.Fleet} {
		jobs := w.jobs[fleet]
		if slices.ContainsFunc(jobs, func(j Job) bool { return j.JID == job.JID && j.Fleet == job.Fleet }) {
			continue
		}
		jobs = append(jobs, job)
		slices.SortFunc(jobs, func(a, b Job) int { return b.Issued.Compare(a.Issued) })
		w.jobs[fleet] = jobs[:min(len(jobs), recentJobs)]
	}
}

// forgetFleet drops the jobs of one that is deleted, as its name may pass to another customer.
func (w *Watch) forgetFleet(m roster.Manifest) {
	if m.Value.State != record.FleetDeleted {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.jobs, m.Value.Fleet)
	w.jobs[""] = slices.DeleteFunc(w.jobs[""], func(j Job) bool { return j.Fleet == m.Value.Fleet })
}

// KeyOf returns a member's key if it is active, and nil otherwise.
func (w *Watch) KeyOf(name identity.Name) seal.PublicKey { return w.console.roster.ActiveKey(name) }

// Live reports whether what it knows of the roster is of now.
func (w *Watch) Live() bool { return w.roster.Load() && w.console.conn.IsConnected() }

// View is what a Watch shows of one fleet, or with no Fleet of all.
type View struct {
	*Watch
	Fleet string
}

// Live reports whether its answers are of now.
func (v View) Live() bool {
	isBehind := func(fleet string) bool { return !v.sightings.IsLive(fleet) }
	return v.Watch.Live() && !slices.ContainsFunc(append(v.console.served(v.Fleet), identity.NoFleet), isBehind)
}

// Status is every gateway and bridge.
func (v View) Status() Status { return v.console.status(v.Fleet) }

// Minions lists all but those that were removed or have left.
func (v View) Minions() []Minion { return v.console.minions(v.Fleet, false) }

// Jobs returns the newest few, without their verdicts.
func (v View) Jobs() []Job {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Clone(v.jobs[v.Fleet])
}

// Job is Console.Job. The view of one fleet looks only there.
func (v View) Job(ctx context.Context, fleet, jid string) (Job, error) {
	if !v.Live() {
		return Job{}, fault.New("start NATS", "the ledger cannot be read")
	}
	return v.console.Job(ctx, cmp.Or(v.Fleet, fleet), jid)
}

// Expiries asks the CA.
func (v View) Expiries(ctx context.Context) (caapi.Expiries, error) {
	return caapi.ListExpiries.Call(ctx, v.self.Client(), caapi.InFleet{Fleet: v.Fleet})
}
