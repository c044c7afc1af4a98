// Package bridge stands beside one stock salt-master, and is every minion of its fleet to it. Its one RSA key is
// accepted under every id, so the bridge, not the master, is what keeps each minion to its own.
//
// This package only starts and stops the components in internal/, and wiring.go and sharing.go connect them. The commands
// `saltgate bridge` and `saltgate up` call Run.
package bridge

import (
	"context"
	"crypto/rand"
	"log/slog"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/enrolment"
	"github.com/saltgate/saltgate/bridge/internal/fleet"
	"github.com/saltgate/saltgate/bridge/internal/health"
	"github.com/saltgate/saltgate/bridge/internal/keydir"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/metrics"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

const (
	// DefaultStartRate is start events a second. A stock minion sends two.
	DefaultStartRate = 40
	// DefaultFinish is what the shipped units and manifests allow for.
	DefaultFinish = 10 * time.Minute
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
	CopyEvents   []string      // globs of the tags that the other masters get; none is all
	Finish       time.Duration // for the master's own work, before the drain
	Drain        time.Duration
	Software     string
	Log          *slog.Logger
	Metrics      *metrics.Registry
	Started      func() // called once it has NATS, whatever its master does
	Ready        func() // called whenever it begins to take requests
}

// Run serves until ctx ends, and then drains.
func Run(ctx context.Context, config Config) error {
	conf, err := saltconf.LoadMaster(config.MasterConfig)
	if err != nil {
		return err
	}
	release, err := statedir.Claim(config.Identity.Dir)
	if err != nil {
		return err
	}
	defer release()

	// The tasks outlast ctx, as they have the drain to do.
	tasks := task.NewGroup(context.WithoutCancel(ctx))
	self, archive := config.Identity.Current(), roster.OpenArchive(config.Identity.Dir)
	b := &bridge{
		Config: config, name: self.Name, boot: rand.Text(), tasks: tasks,
		tally: tally.New(config.Log), meters: config.Metrics.Part("bridge"),
		roster: fleet.NewRoster(self, archive), health: health.NewMonitor(),
	}
	b.witness = &roster.Witness{Archive: archive, CA: config.Identity.Client, Tally: b.tally}
	if err := b.openMaster(conf); err != nil {
		return err
	}
	defer b.keyDir.Close()
	defer b.master.Close()
	defer tasks.Stop()
	adviseOnSettings(conf, config.Log)

	tasks.Go(config.Identity.Run, b.witness.Run)
	urls := config.NATSURLs
	if len(urls) == 0 {
		urls = config.Identity.Addresses().NATS
	}
	b.conn, err = bus.Connect(ctx, urls, config.Identity.Current, config.Log)
	if err != nil && ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return err
	}
	defer b.conn.Close()
	defer tasks.Cancel() // first, so that none reports the closed connection
	tasks.Go(func(ctx context.Context) { b.conn.StayNear(ctx, config.Identity.ReachedNATS) })
	return b.serve(ctx)
}

func (b *bridge) serve(ctx context.Context) error {
	work, err := b.start()
	if err != nil {
		return err
	}
	refused := make(chan error, 1)
	b.tasks.Go(func(ctx context.Context) { refused <- b.keepKeys(ctx) })
	b.Log.Info("bridge is running", "id", b.name.ID, "fleet", b.name.Fleet, "master", b.master.Config().RequestAddr)
	if b.Started != nil {
		b.Started()
	}
	toldToLeave := make(chan error, 1)
	b.tasks.Go(func(ctx context.Context) { toldToLeave <- b.roster.AwaitLeave(ctx, b.name) })
	select {
	case err := <-refused:
		b.drain(work)
		return err
	case <-toldToLeave:
		b.Log.Info("the autoscaler is ending this host")
	case <-ctx.Done():
	}
	b.finish(work)
	b.drain(work)
	<-ctx.Done() // or a service manager would start it again
	return nil
}

// keepKeys returns an error if the master is another fleet's.
func (b *bridge) keepKeys(ctx context.Context) error {
	if err := b.roster.AwaitRead(ctx); err != nil {
		return err
	}
	b.tasks.Go(func(ctx context.Context) { b.keyDir.ReportChanges(ctx, enrolment.KeyChanges(b.Identity.Client)) })
	return b.keyDir.Run(ctx, b.health.Setter(health.Keys))
}

func adviseOnSettings(conf saltconf.Master, log *slog.Logger) {
	if conf.Exposed {
		log.Info("the master also takes minions that connect directly", "hint", "set `interface: 127.0.0.1` once no minion connects to it directly")
	}
}

// Cordon makes the bridge in dir take no new requests, or take them again. It lasts across restarts. The master's own
// jobs and their returns go on.
func Cordon(dir string, on bool) error { return health.Cordon(dir, on) }

// Release frees the master in configDir for another fleet.
func Release(configDir string) error {
	conf, err := saltconf.LoadMaster(configDir)
	if err != nil {
		return err
	}
	return keydir.Release(&conf)
}
