package ca

import (
	"cmp"
	"context"
	"errors"
	"net"
	"time"

	"github.com/saltgate/saltgate/ca/internal/logins"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/traffic"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/natsd"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

// Serve runs the CA until ctx ends.
func Serve(ctx context.Context, config Config) error {
	if err := config.Check(); err != nil {
		return err
	}
	config.Dir.KeepSpares(config.Log)
	stored, err := config.Dir.settings()
	if err != nil {
		return err
	}
	release, err := statedir.Claim(config.Dir.Path)
	if err != nil {
		return err
	}
	defer release()
	s, err := newServer(ctx, config)
	if err != nil {
		return err
	}
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", s.Listen)
	if err != nil {
		return fault.WithHint(err, "pass a free address as --ca-listen")
	}
	defer listener.Close()
	stored.CA = reachable("", listener.Addr())
	stored.NATS = s.NATSURLs
	var embedded *natsd.Server
	if len(s.NATSURLs) == 0 {
		embedded, err = s.startNATS()
		if err != nil {
			return err
		}
		defer embedded.Stop()
		keeping := task.NewGroup(ctx)
		defer keeping.Stop()
		keeping.Go(embedded.Run)
		s.NATSURLs = []string{"tls://" + local(embedded.Addr())}
		stored.NATS = reachable("tls://", embedded.Addr())
	}
	if err := s.advertise(ctx, stored); err != nil {
		return err
	}
	err = s.run(ctx, listener, embedded)
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (s *server) startNATS() (*natsd.Server, error) {
	admit := func(name identity.Name, key seal.PublicKey) error {
		return cmp.Or(s.store.Roster.Member(name).Admit(name, key), s.store.Roster.CheckLogins(name.Fleet))
	}
	embedded, err := natsd.Start(
		natsd.Config{Dir: s.Dir.file(natsDir), Listen: s.NATSListen, Self: s.keys.nats.Load, Log: s.Log, Admit: admit},
	)
	if err != nil {
		return nil, err
	}
	s.store.OnMember(func(old, now record.Member) { // nothing writes to the store before it has NATS
		if old.State == record.Active && now.Admit(old.Name, old.Key) != nil {
			embedded.Kick(old.Name)
		}
	})
	s.store.Roster.OnManifest = func(m roster.Manifest) {
		if m.Value.State == "" && !m.Value.ShutOut {
			return
		}
		for _, bridge := range s.store.Roster.Select(identity.Name{Role: identity.Bridge, Fleet: m.Value.Fleet}) {
			embedded.Kick(bridge.Name)
		}
	}
	return embedded, nil
}

// advertise settles the addresses, and tells this host's admin and offline commands of them.
func (s *server) advertise(ctx context.Context, found settings) error {
	prefer := func(given []string, over *[]string) {
		if len(given) > 0 {
			*over = given
		}
	}
	prefer(s.Advertise.URLs, &found.URLs)
	prefer(s.Advertise.CA, &found.CA)
	prefer(s.Advertise.NATS, &found.NATS)
	s.fleets.Addresses = found.Addresses
	if err := statedir.WriteJSON(s.Dir.file(settingsFile), found); err != nil {
		return err
	}
	for _, role := range append([]identity.Role{identity.Admin}, s.Locals...) {
		err := s.Dir.EnsureLocal(ctx, s.Dir.LocalDir(role), role, s.Lifetime)
		if refusal.Is(err) { // one revoked part does not stop the CA
			s.tally.Note("an identity of this host is not kept up", err, "role", role)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// run uses a cluster if embedded is nil.
func (s *server) run(ctx context.Context, listener net.Listener, embedded *natsd.Server) error {
	tasks := task.NewGroup(ctx)
	defer tasks.Stop()
	tasks.Go(s.everySecond("cannot renew the CA's own keys", s.keys.refresh))
	conn, err := bus.Connect(ctx, s.NATSURLs, s.keys.api.Load, s.Log)
	if err != nil {
		return err
	}
	defer conn.Close()
	s.store.Conn = conn
	s.refusals.Use(conn)
	tasks.Go(func(ctx context.Context) { conn.StayNear(ctx, func(string) {}) })
	cluster := &logins.Service{Store: s.store, Accounts: s.keys.accounts, Tally: s.tally}
	var meter traffic.Meter = embedded
	if embedded == nil {
		system, err := bus.Connect(ctx, s.NATSURLs, s.keys.system.Load, s.Log)
		if err != nil {
			return err
		}
		defer system.Close()
		meter = natsd.ClusterMeter{System: system}
		if err := cluster.Supply(system); err != nil {
			return err
		}
		if err := s.keepTrying(ctx, "waiting for the NATS nodes", cluster.CheckMigrated); err != nil {
			return err
		}
	}
	if err := s.catchUp(ctx, tasks, cluster); err != nil {
		return err
	}
	if embedded == nil {
		tasks.Go(s.everySecond("cannot keep the logins of NATS up", cluster.Refresh))
	}
	tasks.Go(s.everySecond("cannot keep the records up", s.maintain))
	tasks.Go(func(ctx context.Context) { s.warden.Run(ctx, meter) })
	tasks.Go(s.loops...)
	advertiser := &advertiser{conn: conn, dir: s.Dir.Path, holdsNATS: embedded != nil, brokenWays: s.watch.BrokenWays}
	if err := advertiser.answerRollCalls(); err != nil {
		return err
	}
	defer advertiser.sayGoodbye()
	tasks.Go(advertiser.Run, advertiser.watchNodes)
	tasks.Go(func(ctx context.Context) { s.tally.NoteError(ctx, "cannot watch NATS", s.watch.Run(ctx, conn)) })
	s.serving.Store(true)
	s.Log.Info("ca is serving", "listen", listener.Addr(), "nats", s.fleets.Addresses.NATS)
	if s.Ready != nil {
		s.Ready(s.watch)
	}
	return s.api.Serve(ctx, listener, s.keys.api.Load, s.Log)
}

func (s *server) everySecond(failure string, step func(context.Context) error) func(context.Context) {
	return s.every(time.Second, failure, step)
}

func (s *server) every(pause time.Duration, failure string, step func(context.Context) error) func(context.Context) {
	return func(ctx context.Context) {
		retry.Every(ctx, pause, func() { s.tally.NoteError(ctx, failure, step(ctx)) })
	}
}

func (s *server) keepTrying(ctx context.Context, failure string, step func(context.Context) error) error {
	return retry.Backoff{Min: 250 * time.Millisecond, Max: 2 * time.Second}.Do(ctx, func() error {
		err := step(ctx)
		s.tally.NoteError(ctx, failure, err)
		return err
	})
}

// catchUp returns once this replica and NATS have each other's records.
func (s *server) catchUp(ctx context.Context, tasks *task.Group, cluster *logins.Service) error {
	createStreams := func(ctx context.Context) error { return s.store.Conn.CreateStreams(ctx, s.Replicas) }
	if err := s.keepTrying(ctx, "waiting for JetStream", createStreams); err != nil {
		return err
	}
	for _, prefix := range []string{"roster.", "ca."} {
		behind, caughtUp := context.WithCancel(ctx)
		tasks.Go(func(ctx context.Context) { s.store.Follow(ctx, prefix, caughtUp, s.tally) })
		<-behind.Done()
	}
	// Replicas that start together write the same records, and one of them loses.
	err := s.keepTrying(ctx, "cannot fill NATS yet", func(ctx context.Context) error {
		if err := s.store.MendAll(ctx); err != nil {
			return err
		}
		if err := cluster.Refresh(ctx); err != nil { // before the first manifest, or CheckMigrated would take this for an upgrade
			return err
		}
		return s.fleets.ShareURLs(ctx, len(s.Advertise.URLs) > 0)
	})
	if err != nil {
		return err
	}
	if err := s.keepTrying(ctx, "cannot make a fleet's streams", s.fleets.PrepareStreams); err != nil {
		return err
	}
	s.tally.NoteError(ctx, "cannot make a fleet's streams", s.fleets.MakeStreams(ctx))
	s.tally.NoteError(ctx, "cannot keep the records up", s.maintain(ctx))
	return nil
}

// maintain does what falls due with time, or what another replica left undone.
func (s *server) maintain(ctx context.Context) error {
	err := s.store.MendAll(ctx)
	if errors.Is(err, bus.ErrConflict) {
		err = nil // it is tried again
	} else if err != nil {
		_ = s.store.Conn.CreateStreams(ctx, s.Replicas) // NATS may have come back empty
	}
	return errors.Join(err, s.store.FlushJournal(), s.readInbox(ctx), s.proxies.RemoveOrphans(ctx), s.fleets.ReconcileAll(ctx))
}
