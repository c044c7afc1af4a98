package bridge

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/events"
	"github.com/saltgate/saltgate/bridge/internal/fleet"
	"github.com/saltgate/saltgate/bridge/internal/health"
	"github.com/saltgate/saltgate/bridge/internal/jobcache"
	"github.com/saltgate/saltgate/bridge/internal/link"
	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/bridge/internal/returns"
	"github.com/saltgate/saltgate/bridge/internal/running"
	"github.com/saltgate/saltgate/bridge/internal/state"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/history"
	"github.com/saltgate/saltgate/internal/shared/sealed"
)

// sharing is the components that make the fleet's masters one.
type sharing struct {
	store    sealed.Store
	history  *jobcache.Keeper
	direct   *returns.Direct
	sender   *events.Sender
	receiver *events.Receiver
	order    *events.Order
	running  *running.Tracker
	link     *link.Server

	saysOwnTokens atomic.Bool // the running master has said that it does not use the fleet's tokens
}

// startSharing serves the master's modules.
func (b *bridge) startSharing() *sharing {
	s := &sharing{store: sealed.Store{Fleet: b.name.Fleet, Conn: b.conn, Keys: &fleet.SharingKeys{Keyring: b.keyring}}}
	s.direct = returns.NewDirect(b.bus, func() bool { return b.bus.Features().SharesHistory && !b.installer.IsRemoved() })
	s.history = &jobcache.Keeper{
		History: history.Store{Store: s.store}, Master: b.master, Bus: b.bus, Peers: b.peers, Cached: s.direct.Cached.Add, Tally: b.tally,
	}
	s.direct.Store = s.history.StoreReturns
	filter := events.Filter{
		Tags: b.CopyEvents, BridgeKey: b.keyDir.PublicKey, SpeaksForFleet: func() bool { return b.bus.Features().TakesCopies },
	}
	s.sender = &events.Sender{Bridge: b.name.ID, Boot: b.boot, Store: s.store, Filter: filter, IsWanted: b.peers.WantCopies, Tally: b.tally}
	s.receiver = &events.Receiver{
		Bridge: b.name.ID, StateDir: b.Identity.Dir, Store: s.store, Bus: b.bus, Tally: b.tally,
		Copied: b.meters.Counter("copies_total", "Events of other masters that this one has been shown."),
	}
	s.order = events.NewOrder(s.sender, s.receiver, b.hearsEvents, b.tally)
	s.running = &running.Tracker{
		Features: b.bus.Features, IsConnected: b.roster.IsPresent, List: s.history.StoreStart, StateRuns: b.Finish,
	}
	secrets := &state.Secrets{Store: s.store, MasterHasOwnTokens: func() bool { return s.saysOwnTokens.Load() || b.predatesModules() }}
	once := state.Once{
		Store: s.store, MasterStarted: func() time.Time { return b.master.Config().Started() },
		IsReplaced: func() bool { return b.isLeaving.Load() && b.hasSuccessor() },
	}
	s.link = &link.Server{
		SockDir: func() string { return b.master.Config().SockDir }, AwaitMaster: b.keyDir.AwaitMaster, Tally: b.tally,
		Handlers: map[string]link.Handler{
			"store": s.history.Store, "read": s.history.Read,
			"get": secrets.Get, "set": secrets.Set, "drop": secrets.Drop, "once": once.Serve,
		},
	}
	catchUp := func(ctx context.Context) {
		s.history.Run(ctx, func() bool { return b.keyDir.HasMaster() && b.keyring.Current() != nil })
	}
	b.tasks.Go(s.direct.Run, s.sender.Run, s.order.Run, s.running.Run, s.link.Run, catchUp)
	return s
}

// predatesModules reports whether the running master is older than both the modules and the settings that turn them on.
func (b *bridge) predatesModules() bool {
	extension := b.extension()
	return extension.NeedsRestart() && !extension.MayHaveFleetModules()
}

func (b *bridge) hearsEvents() bool { return b.health.Passes(health.Events) }

// takeEvent hands an event on, and reports whether this master has had it first.
func (s *sharing) takeEvent(event salt.Event) (isOwn bool) {
	isCopy := events.IsCopy(event)
	s.running.TakeEvent(event, isCopy)
	if !isCopy {
		s.sender.TakeEvent(event)
		s.order.TakeEvent(event)
	}
	return !isCopy
}

// share uses whichever modules the master has, for as long as the bridge hears it. A master without them is ready too.
func (b *bridge) share(ctx context.Context, s *sharing) {
	defer b.bus.Close()
	defer s.saysOwnTokens.Store(false)
	defer b.health.Set(health.Sharing, health.ErrStarting)
	if err := b.health.AwaitUp(ctx); err != nil {
		return
	}
	err := retry.Backoff{Min: time.Second, Max: time.Minute}.Do(ctx, func() error {
		err := b.openBus(ctx, s)
		b.tally.NoteError(ctx, "the master gets no copies of events yet", err)
		b.health.Set(health.Sharing, nil)
		return err
	})
	if err == nil && b.bus.Features().TakesCopies {
		s.receiver.Run(ctx)
	}
	<-ctx.Done()
}

func (b *bridge) openBus(ctx context.Context, s *sharing) error {
	extension := b.extension()
	if !extension.MayHaveFleetModules() {
		return nil
	}
	answer, err := b.wheel(ctx, "saltgate.features", salt.Map{{Key: "module_dir", Value: salt.Str(extension.FleetDir())}})
	if err != nil {
		return err
	}
	features, err := pack.Decode[master.Features](answer)
	if err != nil {
		return err
	}
	s.saysOwnTokens.Store(features.HasOwnTokens)
	if !features.SharesHistory && !features.TakesCopies {
		return nil
	}
	if err := s.receiver.Begin(ctx, extension.Started()); err != nil {
		return err
	}
	return b.bus.Open(ctx, features)
}

// wheel puts the module in place first, which saltutil.sync_all may just have removed.
func (b *bridge) wheel(ctx context.Context, fun string, arguments salt.Map) (salt.Value, error) {
	if err := b.extension().InstallWheel(); err != nil {
		return nil, err
	}
	return b.master.Wheel(ctx, fun, arguments)
}
