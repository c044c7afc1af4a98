package ca

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/metrics"
	"github.com/saltgate/saltgate/internal/shared/natsd"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

// Where the CA and its embedded NATS listen unless told otherwise.
const (
	DefaultListen     = "127.0.0.1:4607"
	DefaultNATSListen = "127.0.0.1:4222"
)

// Config says how to serve.
type Config struct {
	Dir        Dir
	Listen     string
	NATSListen string   // of the embedded server
	NATSURLs   []string // of an external one, which takes its place
	Replicas   int      // of each stream; 0 suits the server

	// Advertise overrides the addresses that tokens and certificates come with.
	Advertise identity.Addresses

	// Locals are the parts that run in this process. Each has an identity in its
	// Dir.LocalDir, and is on the roster, by the time of Ready.
	Locals []identity.Role

	Lifetime         time.Duration // of certificates
	Grace            time.Duration // in which an expired one may renew
	ManifestLifetime time.Duration // 0 means Lifetime
	KeyRotation      time.Duration // of each fleet's secret

	Admission     string // the file of rules for joining with no token
	MaxPending    int
	PendingExpiry time.Duration

	Log     *slog.Logger
	Metrics *metrics.Registry
	Ready   func(identity.Addresses) // called once the CA serves
}

type server struct {
	Config
	trust     *identity.Trust
	storeKey  seal.Secret
	addresses identity.Addresses
	store     *store
	tally     *tally.Tally
	conn      *bus.Conn
	kick      func(identity.Name)
	actions   func(string)
	serving   atomic.Bool

	indexes
	policy     atomic.Pointer[policy]
	lastPlace  atomic.Uint64
	issuer     atomic.Pointer[issuer]
	self, nats atomic.Pointer[identity.Credential]
	signerSeen []byte // owned by refresh
}

// Serve runs the CA until ctx ends.
func Serve(ctx context.Context, config Config) error {
	s := &server{Config: config, tally: tally.New(config.Log), kick: func(identity.Name) {}}
	if err := s.Check(); err != nil {
		return err
	}
	s.ManifestLifetime = cmp.Or(s.ManifestLifetime, s.Lifetime)
	stored, err := s.Dir.settings()
	if err != nil {
		return err
	}
	release, err := statedir.Claim(s.Dir.Path)
	if err != nil {
		return err
	}
	defer release()
	if err := s.open(ctx); err != nil {
		return err
	}
	s.measure()
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", s.Listen)
	if err != nil {
		return fault.WithHint(err, "pass a free address as --ca-listen")
	}
	defer listener.Close()
	s.addresses = identity.Addresses{URLs: stored.URLs, CA: reachable("", listener.Addr()), NATS: s.NATSURLs}
	if len(s.NATSURLs) == 0 {
		embedded, err := s.startNATS()
		if err != nil {
			return err
		}
		defer embedded.Stop()
		s.NATSURLs = []string{"tls://" + local(embedded.Addr())}
		s.addresses.NATS = reachable("tls://", embedded.Addr())
	}
	if err := s.advertise(ctx, stored); err != nil {
		return err
	}

	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	workers.Go(func() {
		retry.Every(ctx, time.Second, func() { s.note(ctx, "cannot renew the CA's own keys", s.refresh(ctx)) })
	})
	if s.conn, err = bus.Connect(ctx, s.NATSURLs, s.self.Load, s.Log); err != nil {
		return unlessEnded(ctx, err)
	}
	defer s.conn.Close()
	s.store.conn = s.conn
	if err := s.catchUp(ctx, &workers); err != nil {
		return unlessEnded(ctx, err)
	}
	workers.Go(func() {
		retry.Every(ctx, time.Second, func() { s.note(ctx, "cannot keep the records up", s.tend(ctx)) })
	})
	for _, work := range []func(context.Context){s.followPolicy, s.removeAbsent, s.nudgeBridges} {
		workers.Go(func() { work(ctx) })
	}
	s.serving.Store(true)
	s.Log.Info("ca is serving", "listen", listener.Addr(), "nats", s.addresses.NATS)
	if s.Ready != nil {
		s.Ready(s.addresses)
	}
	return s.serveAPI(ctx, listener)
}

func unlessEnded(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (s *server) note(ctx context.Context, what string, err error) {
	if unlessEnded(ctx, err) != nil {
		s.tally.Note(what, err)
	}
}

// Check reports what is wrong with the settings, and touches nothing.
func (c Config) Check() error {
	if c.MaxPending < 0 || c.MaxPending > maxMaxPending || c.MaxPending > 0 && c.PendingExpiry < time.Second {
		return fault.New("pass other values", "--max-pending must be from 0 to %d, and --pending-expiry at least 1s", maxMaxPending)
	}
	_, err := readPolicy(c.Admission)
	return cmp.Or(err, checkLifetimes(c.Lifetime, cmp.Or(c.ManifestLifetime, c.Lifetime), c.KeyRotation), checkURLs(c.Advertise.URLs))
}

func checkLifetimes(lifetimes ...time.Duration) error {
	const shortest = 10 * time.Second
	if slices.Min(lifetimes) < shortest {
		return fault.New("raise --cert-lifetime, --manifest-lifetime or --key-rotation", "a lifetime is below %s", shortest)
	}
	return nil
}

func (s *server) open(ctx context.Context) (err error) {
	if s.trust, err = s.Dir.Trust(); err != nil {
		return err
	}
	if s.storeKey, err = s.Dir.storeKey(); err != nil {
		return err
	}
	encrypted, err := s.Dir.encryptKeys()
	if err != nil {
		return fault.New("let the CA write to its directory, or give it no password", "encrypt the CA's keys with its password: %w", err)
	}
	if len(encrypted) > 0 {
		s.Log.Warn("the CA's keys were in clear, and are now encrypted", "files", encrypted, "hint", "replace earlier backups")
	}
	if err := s.refresh(ctx); err != nil {
		return err
	}
	rules, err := readPolicy(s.Admission)
	if err != nil {
		return err
	}
	s.policy.Store(rules)
	s.store = &store{dir: s.Dir, roster: roster.New(s.trust), tally: s.tally, learnt: s.learnt, signer: func() record.Signer { return s.issuer.Load().Signer }}
	s.store.roster.OnMember = func(old, now record.Member) {
		s.changed(now)
		if old.State == record.Active && now.Admit(old.Name, old.Key) != nil {
			s.kick(old.Name)
		}
	}
	return s.store.load()
}

func (s *server) startNATS() (*natsd.Server, error) {
	embedded, err := natsd.Start(natsd.Config{
		Dir: s.Dir.file(natsDir), Listen: s.NATSListen, Self: s.nats.Load, Log: s.Log,
		Admit: func(name identity.Name, key seal.PublicKey) error {
			return s.store.roster.Member(name).Admit(name, key)
		},
	})
	if err == nil {
		s.kick = embedded.Kick
	}
	return embedded, err
}

// refresh takes up a new intermediate, and renews the CA's own certificates.
func (s *server) refresh(ctx context.Context) error {
	chain, err := identity.ReadChain(s.Dir.file(signerFile))
	if err == nil && !slices.Equal(chain[0].Raw, s.signerSeen) {
		var next *issuer
		if next, err = s.Dir.issuer(s.trust, s.Lifetime); err == nil {
			s.signerSeen = chain[0].Raw
			s.issuer.Store(next)
			s.Log.Info("signing with an intermediate", "serial", serialOf(next.Cert), "expires", next.Cert.NotAfter)
		}
	}
	current := s.issuer.Load()
	if current == nil {
		return err
	}
	for role, held := range map[identity.Role]*atomic.Pointer[identity.Credential]{identity.CA: &s.self, identity.NATS: &s.nats} {
		if old := held.Load(); old == nil || time.Now().After(old.RenewAt()) || time.Now().Before(old.Chain[0].NotBefore) {
			cred, err := current.credential(ctx, role)
			if err != nil {
				return err
			}
			held.Store(cred)
		}
	}
	return err
}

// catchUp returns once this replica and NATS have each other's records.
func (s *server) catchUp(ctx context.Context, workers *sync.WaitGroup) error {
	if err := s.insist(ctx, "waiting for JetStream", func() error { return s.conn.CreateStreams(ctx, s.Replicas) }); err != nil {
		return err
	}
	for _, prefix := range []string{"roster.", "ca."} {
		live, caughtUp := context.WithCancel(ctx)
		workers.Go(func() { s.store.follow(ctx, prefix, caughtUp) })
		<-live.Done()
	}
	// Replicas that start together write the same records, and one of them loses.
	err := s.insist(ctx, "cannot fill NATS yet", func() error {
		if err := s.store.mendAll(ctx); err != nil {
			return err
		}
		return s.shareURLs(ctx)
	})
	if err == nil {
		s.note(ctx, "cannot keep the records up", s.tend(ctx))
	}
	return err
}

// insist repeats step until it succeeds or ctx ends.
func (s *server) insist(ctx context.Context, what string, step func() error) error {
	backoff := retry.Backoff{Min: 250 * time.Millisecond, Max: 2 * time.Second}
	for {
		err := step()
		if s.note(ctx, what, err); err == nil || !backoff.Wait(ctx) {
			return err
		}
	}
}

// tend does what falls due with time, or what another replica left undone.
func (s *server) tend(ctx context.Context) error {
	err := s.store.mendAll(ctx)
	if errors.Is(err, bus.ErrConflict) {
		err = nil // it is tried again
	} else if err != nil {
		_ = s.conn.CreateStreams(ctx, s.Replicas) // NATS may have come back empty
	}
	return errors.Join(err, s.store.flushJournal(), s.readInbox(ctx), s.removeOrphans(ctx), s.reconcileAll(ctx))
}
