package minionshim

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"runtime/debug"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/minionshim/internal/ahead"
	"github.com/saltgate/saltgate/minionshim/internal/facts"
	"github.com/saltgate/saltgate/minionshim/internal/jobs"
	"github.com/saltgate/saltgate/minionshim/internal/journal"
	"github.com/saltgate/saltgate/minionshim/internal/local"
	"github.com/saltgate/saltgate/minionshim/internal/outbox"
	"github.com/saltgate/saltgate/minionshim/internal/procs"
	"github.com/saltgate/saltgate/minionshim/internal/requests"
	"github.com/saltgate/saltgate/minionshim/internal/route"
	"github.com/saltgate/saltgate/minionshim/internal/state"
	"github.com/saltgate/saltgate/minionshim/internal/upgrade"
	"github.com/saltgate/saltgate/minionshim/internal/uplink"
)

// shim holds the components of a running shim.
type shim struct {
	host      *host
	tasks     *task.Group
	uplink    *uplink.Uplink
	client    *uplink.Client
	queue     *jobs.Queue
	deliverer *jobs.Deliverer
	ends      *jobs.EndWatch
	minion    *local.Server
	handler   *requests.Handler
	journal   *journal.Journal
	outbox    *outbox.Outbox
	facts     *facts.Store
	status    *statusReporter
	mender    *mender

	rolledBack string // as in wire.Hello
}

// newShim opens the shim's files and the minion's ports, and connects the components.
func newShim(h *host, jobLog *journal.Journal, tasks *task.Group) (*shim, error) {
	s := &shim{host: h, tasks: tasks, journal: jobLog, queue: &jobs.Queue{}, rolledBack: upgrade.Read(h.Dir).RollBack()}
	s.uplink = h.newUplink(tasks, s.queue, s.hello)
	s.client = uplink.NewClient(s.uplink)
	if err := s.openStores(); err != nil {
		return nil, err
	}
	if err := s.listen(); err != nil {
		return nil, err
	}
	readers := ahead.NewShared(s.client, tasks)
	router := route.New(route.Config{
		OnJob:     readers.Outdate,
		Masters:   h.view,
		Publisher: func(jid string) string { return jobLog.Find(jid).Bridge },
		Daemons:   s.minion.Daemons,
		ProcDirs:  h.procDirs,
		Lineage:   procs.Lineage,
	})
	s.handler = requests.NewHandler(requests.Config{
		Self: h.identity.Current, Home: h.home, Router: router, View: h.view, Client: s.client,
		Journal: jobLog, Outbox: s.outbox, Facts: s.facts, SawGrains: s.uplink.LearnSaltVersion, Tally: h.tally,
		OutageSince: s.minion.OutageSince, Ahead: readers,
	})
	s.mender = &mender{host: h, minion: s.minion}
	s.status = &statusReporter{host: h, minion: s.minion, queue: s.queue, outbox: s.outbox, client: s.client}
	s.ends = &jobs.EndWatch{
		Journal: jobLog, Running: func() map[string]int { return route.PIDs(h.procDirs()...) },
	}
	s.deliverer = &jobs.Deliverer{
		Ends:  s.ends,
		Queue: s.queue, Journal: jobLog, Router: router, Minion: s.minion, Dir: h.Dir, Log: h.Log, Tally: h.tally,
		Opener: &jobs.Opener{View: h.view, Client: s.client, Self: h.identity.Current},
		Count:  s.status.measure(tasks.Context()),
	}
	if h.settings.Adoption != nil {
		s.deliverer.Opener.NotBefore = h.settings.Adoption.Since
	}
	return s, nil
}

func (s *shim) openStores() (err error) {
	h := s.host
	sender := requests.Sender{Client: s.client, Self: h.identity.Current, Journal: s.journal}
	s.outbox, err = outbox.Open(outbox.Config{
		Dir: filepath.Join(h.Dir, state.OutboxDir), Limit: h.OutboxSize, Masters: sender, Returns: sender, Log: h.Log, Tally: h.tally,
	})
	if err != nil {
		return err
	}
	s.facts, err = facts.Open(h.Dir, h.name.ID, h.view.Clock.Now, h.tally)
	if err != nil {
		return err
	}
	s.uplink.LearnSaltVersion(s.facts.Grains())
	return nil
}

func (s *shim) listen() error {
	h := s.host
	key, err := state.MasterKey(h.Dir, false)
	if err != nil {
		return err
	}
	s.minion, err = local.Listen(s.tasks.Context(), local.Config{
		ID: h.name.ID, Mandate: h.identity.Current().Mandate(), Listen: h.settings.Listen, Key: key, Minion: h.loadMinion, Tally: h.tally,
		NewHandler: func(conn net.Conn) local.Handler { return s.handler.ForConnection(conn) },
	})
	return err
}

func (s *shim) hello() wire.Hello {
	cursor := s.queue.LastID()
	if cursor == nil {
		cursor = s.journal.LastID()
	}
	return wire.Hello{
		Software: s.host.Software, Cursor: cursor, MinionDown: !s.minion.Runs(), Reported: s.journal.AllReported(),
		Notice: s.mender.notice(), RolledBack: s.rolledBack,
	}
}

// start runs every component. If an adoption fails, it calls stop with errLapsed.
func (s *shim) start(stop context.CancelCauseFunc) {
	h := s.host
	s.tasks.Go(
		h.identity.Run, s.uplink.Run, s.outbox.Run, s.status.Run, (&uplink.Timekeeper{Client: s.client}).Run,
		s.ends.Run, s.watchOutages,
		func(ctx context.Context) { s.uplink.ReportHost(ctx, s.minion, s.journal) },
		func(ctx context.Context) { s.deliverer.Opener.PrefetchKeys(ctx, h.tally) },
		func(ctx context.Context) {
			s.journal.Run(ctx, ledger{s.client, h.view, s.outbox}, &h.view.Clock, h.tally)
		},
		func(ctx context.Context) { s.facts.Run(ctx, factsFleet{h, s.client}) },
		func(ctx context.Context) { retry.Every(ctx, time.Minute, h.tidy) },
	)
	if !upgrade.IsOnTrial() { // it rewrites the minion's files in this release's way
		s.tasks.Go(s.mender.Run)
	}
	if !h.settings.Adoption.OnTrial() {
		s.tasks.Go(s.serveMinion)
		return
	}
	s.tasks.Go(s.minion.Run, func(ctx context.Context) {
		err := trial{host: h, minion: s.minion, handler: s.handler, deliverer: s.deliverer, tasks: s.tasks}.run(ctx)
		if err != nil {
			stop(fmt.Errorf("%w: %w", errLapsed, err))
		}
	})
}

// watchOutages lets the minion see when it has had no master for longer than a failover takes, and no job waits for it.
func (s *shim) watchOutages(ctx context.Context) {
	const failoverTime = 15 * time.Second
	lastNeeded := time.Now()
	for ctx.Err() == nil {
		changed := s.host.view.Changed()
		if s.host.view.HasMaster() || s.queue.Size() > 0 {
			lastNeeded = time.Now()
		}
		s.minion.SetOutage(time.Since(lastNeeded) > failoverTime)
		wake.Within(ctx, changed, retry.UntilBeat())
	}
}

func (h *host) tidy() {
	_ = state.FillReserve(h.Dir) // the notice says so if the disk is full
	debug.FreeOSMemory()         // an idle process would keep the memory that its last job needed
}

// ledger is the journal's way to the centre.
type ledger struct {
	*uplink.Client
	view   *uplink.View
	outbox *outbox.Outbox
}

func (l ledger) ReturnsUnderWay() bool { return l.view.HasReadyMaster() && l.outbox.Size().Waiting > 0 }

// factsFleet is the facts' way to the centre.
type factsFleet struct {
	host   *host
	client *uplink.Client
}

func (f factsFleet) Self() *identity.Credential { return f.host.identity.Current() }

func (f factsFleet) Relinked() <-chan struct{} { return f.host.view.Changed() }

func (f factsFleet) Send(ctx context.Context, signed message.SignedFacts, bridge string) error {
	_, err := f.client.AskBridge(ctx, bridge, message.KindFacts, signed)
	return err
}

// serveMinion closes the minion's ports only after the deliverer has stopped. A job that is in the journal is never
// tried again, so one that met a closed port would be lost.
func (s *shim) serveMinion(ctx context.Context) {
	ports := task.NewGroup(context.WithoutCancel(ctx))
	defer ports.Stop()
	ports.Go(s.minion.Run)
	s.deliverer.Run(ctx)
}
