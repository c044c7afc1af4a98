package minionshim

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	mathrand "math/rand/v2"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
	"github.com/saltgate/saltgate/minionshim/internal/route"
)

const (
	keptOpenJobs = 10_000
	// With more dials under way, the shims' time limits run out while they wait for
	// the CPU that they share.
	dialsAtOnce = 512
)

// Simulation runs many shims in one process, for putting load on the other parts.
// They dial, reconnect and seal with the real shim's code, and have no disk and no
// minion. To spare the CPU, a job is verified and opened once for all of them.
type Simulation struct {
	URLs   []string
	Dialer tunnel.Dialer
	Tally  *tally.Tally
	// Run stands in for the minion. It returns the job's return, or nil for none.
	Run func(ctx context.Context, shim *Simulated, job salt.Map) salt.Map

	mu     sync.Mutex
	turns  chan struct{}
	opened map[string]func() (openJob, error) // by head and signature
}

type openJob struct {
	head message.JobHead
	load salt.Map
}

// Simulated is one shim of a Simulation.
type Simulated struct {
	sim *Simulation
	s   *shim
}

// Add returns a shim that has yet to be run.
func (sim *Simulation) Add(cred *identity.Credential) *Simulated {
	sim.mu.Lock()
	defer sim.mu.Unlock()
	if sim.turns == nil {
		sim.turns = make(chan struct{}, dialsAtOnce)
	}
	return &Simulated{sim, &shim{
		Config: Config{URLs: sim.URLs, Software: "simulated", Log: slog.New(slog.DiscardHandler)},
		name:   cred.Name, instance: rand.Text(), simulated: true, identity: &enrol.Keeper{Holder: identity.Fixed(cred)},
		dialer: sim.Dialer, turns: sim.turns, tally: sim.Tally, view: newView("", cred),
	}}
}

// ID is the minion's.
func (m *Simulated) ID() string { return m.s.name.ID }

// ConnectedSince returns the zero time unless the shim is connected and knows its fleet.
func (m *Simulated) ConnectedSince() time.Time {
	v := m.s.view
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.link == nil || v.link.ended() || v.manifest.Version == 0 {
		return time.Time{}
	}
	return v.link.since
}

// HasMaster reports whether a request would find one.
func (m *Simulated) HasMaster() bool {
	_, ok := m.s.view.Pick()
	return ok
}

// Run stays connected and takes jobs, one at a time, until ctx ends.
func (m *Simulated) Run(ctx context.Context) {
	s := m.s
	defer s.workers.Wait()
	s.workers.Go(func() { s.stayConnected(ctx) })
	last := map[string]time.Time{} // by bridge, in place of the journal
	for w, err := s.queue.first(ctx); err == nil; w, err = s.queue.first(ctx) {
		job, err := m.open(ctx, w)
		if s.queue.finish(w); err == nil && job.head.Issued.After(last[job.head.Bridge]) {
			last[job.head.Bridge] = job.head.Issued
			if ret := m.sim.Run(ctx, m, job.load); ret != nil {
				err = m.post(ctx, job.head.Bridge, ret)
			}
		}
		s.note(ctx, "job failed", err)
	}
}

func (m *Simulated) open(ctx context.Context, w *waiting) (openJob, error) {
	sim, key := m.sim, string(w.Head)+string(w.Sig)
	sim.mu.Lock()
	if sim.opened == nil || len(sim.opened) >= keptOpenJobs {
		sim.opened = map[string]func() (openJob, error){}
	}
	if sim.opened[key] == nil {
		sim.opened[key] = sync.OnceValues(func() (job openJob, err error) {
			if job.head, err = m.s.verify(w); err == nil {
				ctx, cancel := context.WithDeadline(ctx, job.head.Expires)
				defer cancel()
				job.load, err = m.s.unseal(ctx, w, job.head)
			}
			return job, err
		})
	}
	open := sim.opened[key]
	sim.mu.Unlock()
	return open()
}

// Ask puts a request to a master, as the minion's own.
func (m *Simulated) Ask(ctx context.Context, load salt.Map) (salt.Value, error) {
	reply, err := m.s.ask(ctx, route.Anywhere(m.s.view), request{kind: message.KindSalt, body: load.Pack()})
	if err == nil && reply.Status != message.OK {
		err = errors.New(reply.Reason)
	}
	return reply.Body, err
}

// post is the outbox's work for one return, and then that of the receipts.
func (m *Simulated) post(ctx context.Context, bridge string, load salt.Map) error {
	r := request{kind: message.KindSalt, body: load.Pack(), outbox: mathrand.Uint64() | 1, receipt: true} //nolint:gosec // it only tells letters apart
	for backoff := (retry.Backoff{Min: 50 * time.Millisecond, Max: 5 * time.Second}); ; backoff.Wait(ctx) {
		to, err := m.s.destination(ctx, bridge, true, false)
		if err != nil {
			return err
		}
		switch reply, err := m.s.exchange(ctx, to, r); {
		case reply.Status == message.Refused:
			return errors.New(reply.Reason)
		case err != nil || reply.Status != message.OK:
			m.s.note(ctx, "return is tried again", errors.Join(err, fmt.Errorf("%s: %.200s", reply.Status, reply.Reason)))
		case reply.Receipted:
			return nil
		default:
			receipts := []message.Receipt{{JID: load.Get("jid").Text(), Verdict: message.Returned}}
			_, err := m.s.ask(ctx, &toAnyBridge{view: m.s.view}, request{kind: message.KindReceipts, body: pack.Encode(receipts)})
			return err
		}
	}
}
