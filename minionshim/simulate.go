package minionshim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	mathrand "math/rand/v2"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
	"github.com/saltgate/saltgate/minionshim/internal/jobs"
	"github.com/saltgate/saltgate/minionshim/internal/route"
	"github.com/saltgate/saltgate/minionshim/internal/uplink"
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
	sim    *Simulation
	tasks  *task.Group
	uplink *uplink.Uplink
	client *uplink.Client
	queue  jobs.Queue
	opener jobs.Opener
}

var discard = slog.New(slog.DiscardHandler)

// Add returns a shim that has yet to be run.
func (sim *Simulation) Add(cred *identity.Credential) *Simulated {
	sim.mu.Lock()
	defer sim.mu.Unlock()
	if sim.turns == nil {
		sim.turns = make(chan struct{}, dialsAtOnce)
	}
	m := &Simulated{sim: sim, tasks: task.NewGroup(context.Background())}
	self := &enrol.Keeper{Holder: identity.Fixed(cred)}
	m.uplink = uplink.New(uplink.Config{
		Identity: self, Dialer: sim.Dialer, URLs: sim.URLs, View: uplink.NewView(cred), Jobs: &m.queue, Dials: sim.turns,
		Hello: func() wire.Hello { return wire.Hello{Software: "simulated", Cursor: m.queue.LastID()} },
		Tasks: m.tasks, Log: discard, Tally: sim.Tally,
	})
	m.client = uplink.NewClient(m.uplink)
	m.opener = jobs.Opener{View: m.uplink.View, Client: m.client, Self: self.Current}
	return m
}

// ID is the minion's.
func (m *Simulated) ID() string { return m.uplink.Identity.Current().Name.ID }

// ConnectedSince returns the zero time unless the shim is connected and knows its fleet.
func (m *Simulated) ConnectedSince() time.Time {
	link := m.uplink.View.Link()
	if link == nil || link.Ended() || m.uplink.View.Manifest().Version == 0 {
		return time.Time{}
	}
	return link.Since
}

// HasMaster reports whether a request would find one.
func (m *Simulated) HasMaster() bool { return m.uplink.View.HasReadyMaster() }

// Run stays connected and takes jobs, one at a time, until ctx ends.
func (m *Simulated) Run(ctx context.Context) {
	defer m.tasks.Stop()
	m.tasks.Go(m.uplink.Run)
	last := map[string]time.Time{} // by bridge, in place of the journal
	for {
		waiting, err := m.queue.First(ctx)
		if err != nil {
			return
		}
		job, err := m.open(ctx, waiting)
		m.queue.Finish(waiting)
		if err == nil && job.head.Issued.After(last[job.head.Bridge]) {
			last[job.head.Bridge] = job.head.Issued
			if ret := m.sim.Run(ctx, m, job.load); ret != nil {
				err = m.sendReturn(ctx, job.head.Bridge, ret)
			}
		}
		m.sim.Tally.NoteError(ctx, "job failed", err)
	}
}

func (m *Simulated) open(ctx context.Context, waiting *jobs.Job) (openJob, error) {
	sim := m.sim
	key := string(waiting.Head) + string(waiting.Sig)
	sim.mu.Lock()
	if sim.opened == nil || len(sim.opened) >= keptOpenJobs {
		sim.opened = map[string]func() (openJob, error){}
	}
	if sim.opened[key] == nil {
		sim.opened[key] = sync.OnceValues(func() (openJob, error) {
			head, err := m.opener.Verify(waiting)
			if err != nil {
				return openJob{}, err
			}
			ctx, cancel := context.WithDeadline(ctx, head.Expires)
			defer cancel()
			load, err := m.opener.Unseal(ctx, waiting, head)
			return openJob{head: head, load: load}, err
		})
	}
	open := sim.opened[key]
	sim.mu.Unlock()
	return open()
}

// Ask puts a request to a master, as the minion's own.
func (m *Simulated) Ask(ctx context.Context, load salt.Map) (salt.Value, error) {
	reply, err := m.client.Ask(ctx, route.Anywhere(m.uplink.View), uplink.Request{Kind: message.KindSalt, Body: load.Pack()})
	if err == nil && reply.Status != message.OK {
		err = errors.New(reply.Reason)
	}
	return reply.Body, err
}

// sendReturn is the outbox's work for one return, and then that of the journal.
func (m *Simulated) sendReturn(ctx context.Context, bridge string, load salt.Map) error {
	id := mathrand.Uint64() | 1 //nolint:gosec // it only tells outbox entries apart
	request := uplink.Request{Kind: message.KindSalt, Body: load.Pack(), Outbox: id, Receipt: true}
	backoff := retry.Backoff{Min: 50 * time.Millisecond, Max: 5 * time.Second}
	for {
		to, err := m.client.ChooseForOutbox(ctx, bridge, true, false)
		if err != nil {
			return err
		}
		reply, err := m.client.Exchange(ctx, to, request)
		switch {
		case reply.Status == message.Refused:
			return errors.New(reply.Reason)
		case err != nil || reply.Status != message.OK:
			m.sim.Tally.NoteError(ctx, "return is tried again", errors.Join(err, fmt.Errorf("%s: %.200s", reply.Status, reply.Reason)))
		case reply.Receipted:
			return nil
		default:
			return m.client.StoreReceipts(ctx, []message.Receipt{{JID: load.Get("jid").Text(), Verdict: message.Returned}})
		}
		backoff.Wait(ctx)
	}
}
