package bridge

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/bridge/internal/enrolment"
	"github.com/saltgate/saltgate/bridge/internal/exchange"
	"github.com/saltgate/saltgate/bridge/internal/fileserver"
	"github.com/saltgate/saltgate/bridge/internal/fleet"
	"github.com/saltgate/saltgate/bridge/internal/health"
	"github.com/saltgate/saltgate/bridge/internal/jobs"
	"github.com/saltgate/saltgate/bridge/internal/keydir"
	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/bridge/internal/miniondata"
	"github.com/saltgate/saltgate/bridge/internal/present"
	"github.com/saltgate/saltgate/bridge/internal/requests"
	"github.com/saltgate/saltgate/bridge/internal/returns"
	"github.com/saltgate/saltgate/bridge/internal/trial"
	"github.com/saltgate/saltgate/bridge/saltext"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/metrics"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

// bridge holds the components that several others need.
type bridge struct {
	Config
	name   identity.Name
	boot   string
	tasks  *task.Group
	tally  *tally.Tally
	meters metrics.Part
	refuse record.Refuser
	news   bus.RefusalNews
	conn   *bus.Conn

	isLeaving atomic.Bool

	roster     *fleet.Roster
	peers      *fleet.Peers
	witness    *roster.Witness
	keyring    *fleet.Keyring
	health     *health.Monitor
	advertiser *health.Advertiser
	keyDir     *keydir.Dir
	master     *master.Client
	bus        *master.Bus
	installer  *saltext.Installer
	turns      *master.Scheduler
	backlog    *jobs.Backlog
	data       *miniondata.Copy
	seeder     *miniondata.Seeder
	searcher   *enrolment.Searcher
	trials     *trial.Runner
}

// subscriptions is what the bridge hears from NATS, by subject.
type subscriptions map[string]nats.MsgHandler

// openMaster makes the components that need no NATS.
func (b *bridge) openMaster(conf saltconf.Master) (err error) {
	trust := b.Identity.Current().Trust
	b.keyDir, err = keydir.Open(keydir.Config{
		Owner:    keydir.Owner{Root: identity.Fingerprint(trust.Root), Realm: trust.Realm, Fleet: b.name.Fleet},
		StateDir: b.Identity.Dir,
		Master:   func() *saltconf.Master { return b.master.Config() },
		Roster:   b.roster,
		Tally:    b.tally,
		Log:      b.Log,
		Filed:    func(id string) { b.seeder.Filed(id) },
		Unfiled: func(id string, cutOff bool) {
			b.master.Forget(id)
			b.seeder.Unfiled(id, cutOff)
		},
	})
	if err != nil {
		return err
	}
	keys := master.Keys{Holder: b.keyDir.Holder, AnyID: b.keyDir.AnyID, Lend: b.keyDir.Lend, Used: b.keyDir.Used}
	b.master = master.NewClient(b.MasterConfig, conf, keys)
	b.bus = master.NewBus(b.master)
	b.installer = &saltext.Installer{Master: b.extension, AwaitMaster: b.keyDir.AwaitMaster, WithManage: b.ManageRunner, Tally: b.tally}
	b.peers = &fleet.Peers{Self: b.name.ID, Roster: b.roster}
	b.turns = master.NewScheduler(conf.WorkerThreads)
	b.keyring = fleet.NewKeyring(b.roster, b.Identity)

	b.backlog = jobs.NewBacklog(b.meters, b.tally) // now, so that a scrape sees no lost job before it sees one
	b.refuse = b.news.OfQuotas(b.meters.QuotaRefusals())
	b.meters.Basics(b.health.IsReady, b.Identity.Current, b.tally)
	b.meters.Gauge("master_up", "1 if the master can take returns.", func() float64 { return metrics.Bool(b.health.IsUp()) })
	b.master.Timed = b.meters.Timer("master_call_seconds", "Time that the master took to answer a call.")
	return nil
}

// start makes the other components, and runs all.
func (b *bridge) start() (work, error) {
	hears := subscriptions{bus.LiveGateways: b.roster.HearGateway, bus.Bridges(b.name.Fleet): b.peers.Hear}
	jobCache := &returns.JobCache{}
	batcher := &returns.Batcher{
		Master: b.master, Turns: b.turns, Tally: b.tally,
		HearsEvents: b.hearsEvents,
	}
	b.news.Use(b.conn)
	b.startSearcher(hears)
	b.startTrials(hears)
	shared := b.startSharing()
	b.startData(shared)
	b.startHealth(hears)
	targets := jobs.NewTargets(b.roster, b.seeder.ManagerOf, b.jobStore())
	b.startEvents(batcher, targets, shared)
	w := work{
		sharing:    shared,
		backlog:    b.startJobs(jobCache, targets),
		exchanges:  b.startRequests(jobCache, batcher, shared, hears),
		enrolments: b.startEnrolment(hears),
	}
	for subject, handle := range hears {
		if _, err := b.conn.Subscribe(subject, handle); err != nil {
			return w, err
		}
	}
	// The roster comes last, as nothing is advertised as up, and so nothing asked, until it has been read.
	forget := func(id string) {
		b.data.Forget(id)
		b.searcher.Forget(id)
	}
	hooks := fleet.Hooks{Minion: b.keyDir.Touch, Forgotten: forget, Manifest: b.keyring.Open, Live: b.witness.SetLive}
	b.tasks.Go(
		func(ctx context.Context) { b.roster.Run(ctx, b.conn, hooks, b.tally) },
		func(ctx context.Context) { b.keyring.Run(ctx, b.tally) },
		b.callPeers,
	)
	return w, b.conn.Publish(bus.RollCall(b.name.Fleet), nil)
}

// callPeers asks for adverts again, as those of bridges cannot be verified until the roster has been read.
func (b *bridge) callPeers(ctx context.Context) {
	if err := b.roster.AwaitRead(ctx); err == nil {
		_ = b.conn.Publish(bus.RollCall(b.name.Fleet), nil) // they come soon anyway
	}
}

func (b *bridge) extension() saltext.Master {
	return saltext.Master{ConfigDir: b.MasterConfig, Master: b.master.Config()}
}

// startData gives the master the fleet's grains, mine and presence.
func (b *bridge) startData(shared *sharing) {
	keys := func() miniondata.Keys {
		current := b.keyring.Current()
		if current == nil {
			return miniondata.Keys{}
		}
		return miniondata.Keys{Ring: current.Ring, Current: current.Manifest.Value.Epoch.Fleet}
	}
	cache := miniondata.MasterCache{
		Client: b.master, Turns: b.turns, KeyDir: b.keyDir, Health: b.health, CallWheel: b.wheel,
	}
	b.data = miniondata.NewCopy(b.name.Fleet, b.conn, keys, b.roster, b.refuse, b.tally)
	b.seeder = miniondata.NewSeeder(b.data, cache, b.tally)
	report := func() {
		if b.seeder.IsWhole() {
			b.health.Set(health.Data, nil)
		} else {
			b.health.Set(health.Data, health.ErrSeeding)
		}
	}
	reporter := &present.Reporter{
		Roster: b.roster, Conn: b.conn, Master: b.master, Bus: b.bus, Wheel: b.wheel, Peers: b.peers, Store: shared.store,
		Health: b.health, Tally: b.tally,
	}
	b.tasks.Go(
		func(ctx context.Context) { b.data.Run(ctx, b.seeder.Changed) },
		func(ctx context.Context) { b.seeder.Run(ctx, report) },
		reporter.Run,
	)
}

// startHealth runs the checks that belong to no other component, and the adverts.
func (b *bridge) startHealth(hears subscriptions) {
	files := &fileserver.Check{Master: b.master, Peers: b.peers, Health: b.health, Tally: b.tally}
	surveyor := fileserver.NewSurveyor(b.master, b.turns, b.peers, b.health, b.tally)
	describe := func() bus.BridgeAdvert {
		advert := bus.BridgeAdvert{
			Bridge: wire.Bridge{ID: b.name.ID, Boot: b.boot, Region: b.Region, Warm: b.seeder.IsWhole(), Shortcuts: !b.NoShortcuts},
			Files:  files.HasFiles(), Survey: surveyor.Latest(), Notice: b.installer.Notice(), JobWait: b.backlog.Wait(),
			Software: b.Software, Counters: b.tally.Counts(), Leaving: b.isLeaving.Load(), TakesCopies: b.bus.Features().TakesCopies,
		}
		if b.health.Passes(health.Events) {
			advert.MasterStarted = b.master.Config().Started()
		}
		return advert
	}
	b.advertiser = &health.Advertiser{
		Monitor: b.health, Conn: b.conn, Self: b.Identity.Current, Describe: describe, OnReady: b.Ready, Log: b.Log, Tally: b.tally,
	}
	hears[bus.Surveys(b.name.Fleet)] = surveyor.Ask
	for _, caller := range []string{b.name.Fleet, identity.NoFleet} {
		hears[bus.RollCall(caller)] = func(*nats.Msg) { b.advertiser.Send() }
	}
	b.tasks.Go(
		b.advertiser.Run, files.Run, b.installer.Run,
		func(ctx context.Context) { surveyor.Run(ctx, b.advertiser.Send) },
		func(ctx context.Context) { b.keyring.Watch(ctx, b.health.Setter(health.Fleet)) },
		func(ctx context.Context) { b.master.Watch(ctx, b.health.Setter(health.Ping)) },
		func(ctx context.Context) { b.health.WatchCommand(ctx, b.ReadyCommand) },
		func(ctx context.Context) {
			b.health.WatchDisk(ctx, func() string { return b.master.Config().CacheDir })
		},
		func(ctx context.Context) { b.health.WatchCordon(ctx, b.Identity.Dir) },
	)
}

func (b *bridge) jobStore() jobs.Store {
	return jobs.Store{Fleet: b.name.Fleet, Conn: b.conn, Tally: b.tally}
}

// startEvents hands the master's events to those who need them.
func (b *bridge) startEvents(batcher *returns.Batcher, targets *jobs.Targets, shared *sharing) {
	listener := master.Listener{
		Connected: func() {
			b.keyDir.Recheck()
			batcher.Reset()
			shared.running.Follow(b.master.Config().Started())
			b.health.Set(health.Events, nil)
		},
		Event: func(event salt.Event) {
			defer b.bus.TakeEvent(event) // last, so that whoever has fired it finds it handed on
			if !b.keyDir.HasMaster() {
				return
			}
			if isOwn := shared.takeEvent(event); isOwn {
				batcher.TakeEvent(event)
				b.keyDir.TakeEvent(event)
				targets.TakeEvent(event)
				b.trials.TakeEvent(event)
			}
		},
		During: func(ctx context.Context) { b.share(ctx, shared) },
		Lost:   b.health.Setter(health.Events),
	}
	b.tasks.Go(targets.Run, func(ctx context.Context) { b.master.Listen(ctx, listener, b.tally) })
}

// startJobs takes jobs from the master to NATS.
func (b *bridge) startJobs(jobCache *returns.JobCache, targets *jobs.Targets) *jobs.Backlog {
	notes := &jobs.Notes{
		CacheDir: func() string { return b.master.Config().CacheDir }, MayRun: b.keyDir.HasMaster, Backlog: b.backlog, Tally: b.tally,
	}
	subscriber := &jobs.Subscriber{
		Master: b.master, KeyDir: b.keyDir, Roster: b.roster, Backlog: b.backlog, Notes: notes, Tally: b.tally,
		LeavesNotes: func() bool { return b.bus.Features().SharesHistory },
		Subscribed: func() {
			jobCache.Reset()
			b.health.Set(health.Jobs, nil)
		},
		Seen: func(jid string) {
			b.installer.CheckRemoved() // after a removal, this job's returns must go to the master's own cache
			jobCache.Add(jid)
			b.trials.Heard(jid)
		},
		Lost: b.health.Setter(health.Jobs),
	}
	queued := b.meters.Counter("jobs_total", "Jobs of the master that NATS has stored.")
	publisher := &jobs.Publisher{
		Backlog: b.backlog, Keyring: b.keyring, Roster: b.roster, Store: b.jobStore(), Log: b.Log,
		Notes: notes, Targets: targets, Unsent: b.announceUnsent, Refuse: b.refuse, Refused: b.trials.Refused,
		Queued: func(jid string) {
			queued.Add(1)
			b.trials.Queued(jid)
		},
	}
	b.tasks.Go(subscriber.Run, publisher.Run, notes.Run)
	return b.backlog
}

// announceUnsent is for reactors. The ledger and the log have it too.
func (b *bridge) announceUnsent(jid string, minions []string) {
	var ids []salt.Value
	for _, id := range minions {
		ids = append(ids, salt.Str(id))
	}
	event := master.Event("saltgate/job/"+jid+"/unsent",
		salt.Field{Key: "job", Value: salt.Str(jid)}, salt.Field{Key: "minions", Value: salt.List(ids...)})
	b.tasks.Go(func(ctx context.Context) {
		if err := b.health.AwaitReady(ctx); err == nil {
			b.tally.NoteError(ctx, "event of an unsent job not fired", b.master.Fire(ctx, event))
		}
	})
}

// startRequests takes returns and other requests from NATS to the master.
func (b *bridge) startRequests(jobCache *returns.JobCache, batcher *returns.Batcher, shared *sharing, hears subscriptions) *exchange.Server {
	receipts := returns.NewReceipts(func(ctx context.Context, jid string, entry bus.LedgerEntry) error {
		return b.conn.Store(ctx, bus.Ledger(b.name.Fleet, bus.ReceiptEntry, jid), bus.Encode(entry))
	})
	deliverer := &returns.Deliverer{
		Master: b.master, IsFiled: b.keyDir.IsFiled, JobCache: jobCache, Direct: shared.direct, Receipts: receipts,
		Arrived: b.trials.Answered, Tasks: b.tasks, Log: b.Log,
		Taken: b.meters.Counter("returns_total", "Returns that the master has taken."),
	}
	if !b.NoShortcuts {
		deliverer.Batcher = batcher
	}
	files := fileserver.NewServer(fileserver.Config{
		Off: b.NoShortcuts, Master: b.master, Turns: b.turns, IsFiled: b.keyDir.IsFiled, Tasks: b.tasks, Log: b.Log,
	})
	handler := requests.NewHandler(requests.Config{
		Roster: b.roster, Keyring: b.keyring, Health: b.health, KeyDir: b.keyDir, Master: b.master, Turns: b.turns,
		Returns: deliverer, Receipts: receipts, Ledger: returns.NewLedger(b.name.Fleet, b.conn), Files: files, Data: b.data, Seeder: b.seeder,
		Bus: b.bus, Order: shared.order, Searcher: b.searcher,
		Proxies:   enrolment.Proxies{CA: b.Identity.Client, Roster: b.roster, KeyDir: b.keyDir, Tally: b.tally},
		StartRate: cmp.Or(b.StartRate, DefaultStartRate), Tasks: b.tasks, Tally: b.tally,
	})
	exchanges := exchange.NewServer(exchange.Config{
		Self: b.name, Boot: b.boot, Roster: b.roster, Keyring: b.keyring, Conn: b.conn, Handler: handler.Handle,
		Tasks: b.tasks, Meters: b.meters, Tally: b.tally,
	})
	hears[bus.Calls(b.name.Fleet, b.name.ID)+"*"] = exchanges.TakeCall
	b.tasks.Go(exchanges.Run, batcher.Run, receipts.Run, files.Run)
	return exchanges
}

// startSearcher answers the CA before that removes a minion as gone.
func (b *bridge) startSearcher(hears subscriptions) {
	b.searcher = enrolment.NewSearcher(b.Identity.Current, b.conn)
	b.searcher.Call = func(ids []string) bool { return b.health.IsUp() && b.backlog.Call(ids) == nil }
	hears[bus.Searches(b.name.Fleet)] = b.searcher.Take
	b.tasks.Go(b.searcher.Run)
}

// startTrials runs the doctor's jobs.
func (b *bridge) startTrials(hears subscriptions) {
	b.trials = trial.NewRunner(trial.Config{Self: b.Identity.Current, Boot: b.boot, Conn: b.conn, Master: b.master, Tally: b.tally})
	hears[bus.Trials(b.name.Fleet)] = b.trials.Take
	b.tasks.Go(b.trials.Run)
}

// startEnrolment keeps the master and the CA in step on who joins and leaves.
func (b *bridge) startEnrolment(hears subscriptions) *enrolment.EventPublisher {
	news := &wake.Signal{}
	voucher := enrolment.Voucher{Adopt: b.Adopt, Self: b.Identity.Current, KeyDir: b.keyDir, Master: b.master, Conn: b.conn}
	pending := enrolment.PendingList{CA: b.Identity.Client, News: news, KeyDir: b.keyDir, Health: b.health, Tally: b.tally}
	events := &enrolment.EventPublisher{
		Fleet: b.name.Fleet, CA: b.Identity.Client, News: news,
		Roster: b.roster, KeyDir: b.keyDir, Master: b.master, Data: b.data, Health: b.health, Tally: b.tally,
	}
	hears[bus.Questions(b.name.Fleet)] = voucher.Answer
	hears[bus.CANews(b.name.Fleet)] = func(*nats.Msg) { news.Fire() }
	b.tasks.Go(pending.Run, events.Run)
	return events
}
