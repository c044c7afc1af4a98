// Package bridge stands beside one stock salt-master and is every minion of its
// fleet to it. Its one RSA key is accepted under every id, so the bridge, not
// the master, is what keeps each minion to its own.
package bridge

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/keydir"
	"github.com/saltgate/saltgate/bridge/internal/miniondata"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/metrics"
	"github.com/saltgate/saltgate/internal/shared/presence"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

// Config says how to run a bridge.
type Config struct {
	Identity     *enrol.Keeper
	MasterConfig string
	NATSURLs     []string // override those that came with the certificate
	Region       string
	ReadyCommand string // for the shell; the bridge is ready only while it succeeds
	Adopt        bool   // it confirms the keys of the master's direct minions
	ManageRunner bool   // it keeps manage.py on the master
	NoShortcuts  bool   // each request is a call of its own, under its own id
	StartRate    float64
	Drain        time.Duration
	Software     string
	Log          *slog.Logger
	Metrics      *metrics.Registry
	Started      func() // called once it has NATS, whatever its master does
	Ready        func() // called whenever it begins to take requests
}

type bridge struct {
	Config
	name    identity.Name
	boot    string
	tally   *tally.Tally
	meters  meters
	roster  *roster.Roster
	conn    *bus.Conn
	workers sync.WaitGroup
	life    context.Context // outlasts the drain

	master      *master.Client
	keys        *keydir.Dir
	fleetKeys   atomic.Pointer[fleetKeys]
	opening     sync.Mutex // orders the writers of fleetKeys
	health      health
	advertising sync.Mutex // keeps adverts in order
	jobs        backlog
	cached      jobCache
	exchanges   exchanges
	largeFacts  chan struct{} // held by the one that is being opened
	turns       *master.Scheduler
	batches     batches
	shared      sharedCalls
	files       fileCache
	receipts    receipts
	data        *miniondata.Copy
	seeder      *miniondata.Seeder
	presence    presence.Table
	stirred     atomic.Bool // the roster or a sighting has changed since the last roll
	targets     chan expected
	surveys     chan struct{} // one may wait while another runs
	starts      starts
	nudged      wake.Signal // the CA has requests or events
	heralding   atomic.Bool // it has fired events that the CA has not heard of
}

// Run serves until ctx ends, and then drains.
func Run(ctx context.Context, config Config) error {
	self := config.Identity.Current()
	b := &bridge{
		Config: config, name: self.Name, boot: rand.Text(), tally: tally.New(config.Log), roster: roster.New(self.Trust),
		exchanges: exchanges{peers: map[string]*peer{}}, targets: make(chan expected, 256), surveys: make(chan struct{}, 1),
		largeFacts: make(chan struct{}, 1),
	}
	b.starts = newStarts(cmp.Or(b.StartRate, DefaultStartRate))
	conf, err := saltconf.LoadMaster(b.MasterConfig)
	if err != nil {
		return err
	}
	release, err := statedir.Claim(b.Identity.Dir)
	if err != nil {
		return err
	}
	defer release()
	if b.keys, err = b.openKeys(); err != nil {
		return err
	}
	defer b.keys.Close()
	keys := master.Keys{Holder: b.keys.Holder, AnyID: b.keys.AnyID, Lend: b.keys.Lend, Used: b.keys.Used}
	b.master = master.NewClient(b.MasterConfig, conf, keys)
	b.turns = master.NewScheduler(conf.WorkerThreads)
	defer b.master.Close()
	b.measure()
	b.review(conf)
	b.roster.OnMember = func(_, now record.Member) {
		if now.Name.Role == identity.Minion {
			b.keys.Touch(now.Name.ID)
			b.stirred.Store(true)
		}
	}
	b.roster.OnManifest = func(roster.Manifest) { b.openFleetKeys() }

	var stop context.CancelFunc
	b.life, stop = context.WithCancel(context.WithoutCancel(ctx))
	defer b.workers.Wait()
	defer stop()
	b.workers.Go(func() { b.Identity.Run(b.life) })
	if len(b.NATSURLs) == 0 {
		b.NATSURLs = self.Addresses.NATS
	}
	if b.conn, err = bus.Connect(ctx, b.NATSURLs, b.Identity.Current, b.Log); err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	defer b.conn.Close()
	defer stop()
	b.openData()
	if err := b.subscribe(); err != nil {
		return err
	}
	for _, work := range []func(context.Context){
		func(ctx context.Context) {
			b.conn.Tail(ctx, b.roster.Reader(b.name.Fleet, b.tally, func(live bool) { b.health.setRoster(live) }))
		},
		func(ctx context.Context) { retry.Every(ctx, time.Second, b.sweepExchanges) },
		func(ctx context.Context) { retry.Every(ctx, transferGap, b.files.sweep) },
		b.joinManifest, b.readJobs, b.publishJobs, b.readEvents, b.storeTargets,
		b.pingMaster, b.checkFiles, b.runReadyCommand, b.watchHealth, b.followData, b.seedMaster, b.reportPresence,
		b.fireEvents, b.listRequests, b.sendBatches, b.writeReceipts, b.surveyFiles, b.keepExtension,
	} {
		b.workers.Go(func() { work(b.life) })
	}
	refused := make(chan error, 1)
	b.workers.Go(func() { refused <- b.keepKeys(b.life) })
	b.Log.Info("bridge is running", "id", b.name.ID, "fleet", b.name.Fleet, "master", conf.RequestAddr)
	if b.Started != nil {
		b.Started()
	}
	select {
	case <-ctx.Done():
	case err = <-refused:
	}
	b.drain()
	return err
}

func (b *bridge) subscribe() error {
	var errs []error
	for subject, handle := range map[string]nats.MsgHandler{
		bus.Calls(b.name.Fleet, b.name.ID) + "*": b.takeCall,
		bus.Bridges(b.name.Fleet):                b.takePeer,
		bus.Gateways:                             func(m *nats.Msg) { b.presence.Hear(m.Data) },
		bus.Questions(b.name.Fleet):              b.takeQuestion,
		bus.CANews(b.name.Fleet):                 func(*nats.Msg) { b.nudged.Fire() },
		bus.Surveys(b.name.Fleet):                b.takeSurvey,
		bus.RollCall:                             func(*nats.Msg) { b.advertise() },
	} {
		_, err := b.conn.Subscribe(subject, handle)
		errs = append(errs, err)
	}
	return errors.Join(append(errs, b.conn.Publish(bus.RollCall, nil))...)
}

// review warns of settings of the master that do not suit Saltgate.
func (b *bridge) review(conf saltconf.Master) {
	if conf.Exposed {
		b.Log.Warn("the master listens on more than loopback", "hint", "set `interface: 127.0.0.1` once no minion connects to it directly")
	}
	if conf.Options.Bool("presence_events", false) {
		b.Log.Warn("the master fires presence events that leave out every shim", "hint", "set `presence_events: False`; the bridge fires true ones")
	}
}

func (b *bridge) minion(id string) identity.Name {
	return identity.Name{Role: identity.Minion, Fleet: b.name.Fleet, ID: id}
}

// note reports err unless it only says that the bridge is stopping.
func (b *bridge) note(what string, err error, args ...any) {
	if err != nil && b.life.Err() == nil {
		b.tally.Note(what, err, args...)
	}
}
