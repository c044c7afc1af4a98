// Package gateway is the public edge. It holds each shim's connection, fans
// jobs out and routes calls, and can read none of them. It keeps nothing that
// a shim needs, so any gateway can take any shim at any time.
//
// `saltgate gateway` and `saltgate up` call Run. An idle connection has no goroutine: the poller gives a session one
// while it has frames to read, and a few writers serve all sessions. NATS's own goroutines bring jobs and answers.
package gateway

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/saltgate/saltgate/gateway/internal/wspoll"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/share"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/metrics"
	"github.com/saltgate/saltgate/internal/shared/presence"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

const sweepEvery = time.Second / 2

// Config says how to run a gateway.
type Config struct {
	Identity       *enrol.Keeper
	Listen         string
	PlainHTTP      bool
	NATSURLs       []string // override those that came with the certificate
	Region         string
	Drain          time.Duration  // over which shims are moved at the end
	TrustedProxies []netip.Prefix // whose word on a minion's address is believed, for display only
	ProxyProtocol  bool           // they give it by PROXY protocol, and not X-Forwarded-For
	Software       string
	Log            *slog.Logger
	Metrics        *metrics.Registry
	Ready          func() // called when it first can serve
}

type gateway struct {
	Config
	boot         string
	started      time.Time
	tls          *tls.Config
	poller       *wspoll.Poller
	writers      writers
	heartbeats   heartbeats
	tally        *tally.Tally
	meters       meters
	refusals     bus.RefusalNews
	roster       *roster.Sparse
	rosterIsBack atomic.Bool // and the sessions have not been checked against it since
	peers        presence.Table
	health       health
	calls        calls
	sighted      sightings
	claims       openClaims
	jobs         jobReaders
	relays       *relayGate
	downloads    *downloads
	requestRates share.Rates
	quiet        chan struct{}
	workers      sync.WaitGroup
	life         context.Context // outlasts the drain
	conn         *bus.Conn       // set before health is first good

	mu     sync.Mutex
	fleets map[string]*fleet
}

// Run serves until ctx ends or the listener fails, and then drains.
func Run(ctx context.Context, config Config) error {
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", config.Listen)
	if err != nil {
		return fault.WithHint(err, "pass a free address as --listen; a port below 1024 needs root")
	}
	return runOn(ctx, config, listener)
}

func runOn(ctx context.Context, config Config, listener net.Listener) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	err := serve(ctx, config, listener, fail)
	if cause := context.Cause(ctx); errors.Is(cause, errListener) {
		return cause
	}
	return err
}

func serve(ctx context.Context, config Config, listener net.Listener, failed func(error)) (err error) {
	g := &gateway{
		Config:    config,
		boot:      rand.Text(),
		started:   time.Now(),
		tally:     tally.New(config.Log),
		roster:    roster.NewSparse(config.Identity.Current().Trust, roster.OpenArchive(config.Identity.Dir)),
		relays:    newRelayGate(),
		downloads: newDownloads(config.Identity.Client),
		jobs:      jobReaders{memory: share.Pool{Size: maxLogBytes}},
		fleets:    map[string]*fleet{},
		calls: calls{
			pending: map[string]*pendingCall{},
			windows: map[string]*window{},
			held:    share.Pool{Size: maxHeldBytes},
		},
		health:  health{rollCalls: rate.NewLimiter(10, 10)},
		quiet:   make(chan struct{}, maxIdleTests),
		sighted: sightings{pending: map[identity.Name]*bus.Sighting{}},
	}
	witness := &roster.Witness{Archive: g.roster.Archive, CA: config.Identity.Client, Tally: g.tally}
	rosterIsLive := func(live bool) {
		g.health.roster.Store(live)
		witness.SetLive(live)
		g.rosterIsBack.Store(live)
	}
	g.roster.OnMember = func(_, now record.Member) { g.closeUnadmitted(now) }
	g.roster.OnManifest = g.takeManifest
	g.jobs.ReaderOf = g.jobReader
	g.measure()
	g.poller, err = wspoll.NewPoller()
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	g.tls = identity.Source(g.Identity.Current).ServerTLS()
	g.tls.DynamicRecordSizingDisabled = true // or a batch of jobs takes a write for each kilobyte
	var stop context.CancelFunc
	g.life, stop = context.WithCancel(context.WithoutCancel(ctx))
	defer g.jobs.Stop()
	defer g.workers.Wait()
	defer stop()
	g.workers.Go(func() { g.Identity.Run(g.life) })
	g.workers.Go(func() { witness.Run(g.life) })
	g.workers.Go(func() { g.poller.Run(g.life) })
	for range runtime.GOMAXPROCS(0) {
		g.workers.Go(func() { g.writers.work(g.life) })
	}
	g.serveHTTP(listener, failed)

	if len(g.NATSURLs) == 0 {
		g.NATSURLs = g.Identity.Addresses().NATS
	}
	g.conn, err = bus.Connect(ctx, g.NATSURLs, g.Identity.Current, g.Log)
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	defer g.conn.Close()
	defer stop()
	g.refusals.Use(g.conn)
	if err := g.subscribe(); err != nil {
		return err
	}
	g.workers.Go(func() { g.conn.Tail(g.life, g.roster.Reader(g.conn, g.tally, rosterIsLive)) })
	g.workers.Go(func() { retry.Every(g.life, time.Second, g.recheckSessions) })
	g.workers.Go(func() { g.conn.StayNear(g.life, g.Identity.ReachedNATS) })
	g.workers.Go(g.writeSightings)
	g.workers.Go(g.watchHealth)
	g.workers.Go(func() { retry.Every(g.life, 100*time.Millisecond, g.reviewClaims) })
	g.workers.Go(func() { retry.Every(g.life, sweepEvery, g.sweep) })
	g.Log.Info("gateway is listening", "listen", listener.Addr(), "tls", !g.PlainHTTP, "id", g.Identity.Current().Name.ID)
	<-ctx.Done()
	g.drain()
	return nil
}

func (g *gateway) subscribe() error {
	_, err := g.conn.HearBridges(bus.Any, g.roster.ActiveKey, g.takeBridge)
	errs := []error{err}
	for subject, handle := range map[string]nats.MsgHandler{
		bus.Joins(bus.Any):    g.takeJoin,
		bus.Gateways:          func(m *nats.Msg) { g.peers.Hear(m.Data) },
		bus.RollCall(bus.Any): g.takeRollCall,
	} {
		_, err := g.conn.Subscribe(subject, handle)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func (g *gateway) fleet(name string) *fleet {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.fleets[name] == nil {
		g.fleets[name] = newFleet(name, &g.writers, &g.jobs.memory)
	}
	return g.fleets[name]
}

func (g *gateway) allFleets() []*fleet {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Values(g.fleets))
}

func (g *gateway) allSessions() (all []*session) {
	for _, f := range g.allFleets() {
		all = append(all, f.all()...)
	}
	return all
}

func (g *gateway) sweep() {
	g.heartbeats.sweep(time.Since(processStart))
	g.reviewReaders()
	g.downloads.dropUnused()
	for _, f := range g.allFleets() {
		f.dropExpiredJobs()
		f.requests.sample()
		f.publishBridges(g.roster.Roster)
	}
}
