// Package minionshim is the master of one stock salt-minion, on loopback. It
// keeps one WebSocket to the gateways, and carries the minion's jobs and
// requests over it, sealed to the fleet's bridges.
package minionshim

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/metrics"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
	"github.com/saltgate/saltgate/minionshim/internal/facts"
	"github.com/saltgate/saltgate/minionshim/internal/journal"
	"github.com/saltgate/saltgate/minionshim/internal/local"
	"github.com/saltgate/saltgate/minionshim/internal/minionconf"
	"github.com/saltgate/saltgate/minionshim/internal/outbox"
	"github.com/saltgate/saltgate/minionshim/internal/route"
)

// DefaultOutboxSize holds a few of the largest messages.
const DefaultOutboxSize = 512 << 20

// Config says how to run a shim that has joined.
type Config struct {
	Dir        string
	URLs       []string       // tried first, in place of those given to join
	Network    tunnel.Options // and so is what these say
	OutboxSize int64
	Software   string
	Log        *slog.Logger
	Metrics    *metrics.Registry
	// Started is called, maybe again, when the minion's ports are open or the shim
	// begins a wait that whoever started it must not share.
	Started func()
}

// Check reports what is wrong with the settings, and touches nothing.
func (c Config) Check() error {
	_, err := c.Network.Dialer()
	return err
}

type shim struct {
	Config
	settings  settings
	name      identity.Name
	instance  string
	doctor    bool          // it only looks, beside the shim that runs
	simulated bool          // it has no minion, and no directory
	turns     chan struct{} // to dial, if simulated
	identity  *enrol.Keeper
	dialer    tunnel.Dialer
	tally     *tally.Tally
	verdicts  func(message.Verdict)
	workers   sync.WaitGroup

	view      *view
	journal   *journal.Journal
	outbox    *outbox.Outbox
	facts     *facts.Store
	queue     queue
	home      *minionconf.Home
	local     *local.Server
	router    *route.Router
	diagnosis diagnosis
	jobKeys   jobKeys

	counter     atomic.Uint64 // of the last request
	exchanges   chan struct{}
	saltVersion atomic.Pointer[string]
	answered    atomic.Bool // a master has answered the minion
	since       time.Time   // an earlier job may have reached the minion directly
}

// open loads what running and changing the key both need.
func open(config Config) (*shim, error) {
	s := &shim{Config: config, instance: rand.Text(), tally: tally.New(config.Log), exchanges: make(chan struct{}, maxExchanges)}
	holder, err := identity.Hold(s.Dir, identity.Minion)
	if errors.Is(err, identity.ErrNone) {
		err = fault.WithHint(err, joinHint)
	}
	if err != nil {
		return nil, err
	}
	if s.settings, err = readSettings(s.Dir); err != nil {
		return nil, err
	}
	s.home = s.settings.home(s.Dir)
	if len(s.URLs) == 0 {
		s.URLs = s.settings.URLs
	}
	if s.dialer, err = s.Network.Or(s.settings.Options).Dialer(); err != nil {
		return nil, err
	}
	s.name, s.dialer.Trust = holder.Current().Name, holder.Current().Trust
	s.identity = &enrol.Keeper{Holder: holder, Log: s.Log, Route: func() caapi.Route { return caapi.Route{Addresses: s.urls(), Dial: s.dialer.Relay} }}
	s.view, err = openView(s.Dir, holder.Current())
	return s, err
}

// Rekey gives the shim in config.Dir a new key. A running one takes it up.
func Rekey(ctx context.Context, config Config) error {
	s, err := open(config)
	if err != nil {
		return err
	}
	return s.identity.Rekey(ctx)
}

// Run serves the minion until ctx ends, or the host leaves.
func Run(ctx context.Context, config Config) error {
	if config.Started == nil {
		config.Started = func() {}
	}
	stored, err := readSettings(config.Dir)
	if err != nil {
		_, why := open(config)
		return cmp.Or(why, err)
	}
	release, err := statedir.Claim(config.Dir)
	if err != nil {
		return err
	}
	defer release()
	statedir.Sweep(config.Dir)
	_ = os.Remove(filepath.Join(config.Dir, statusFile)) // that of the last run, if any
	if stored.Plea != nil {
		config.Started()
		err = awaitAcceptance(ctx, config, stored)
	}
	if err == nil {
		err = serve(ctx, config)
	}
	if errors.Is(err, errLapsed) {
		if err = goBack(ctx, config, err); err == nil && hasLeft(config.Dir) {
			err = errLeft
		}
	}
	if errors.Is(err, errLeft) {
		config.Started() // or it would count as failed, and be started again
		config.Log.Info("this host has left, so the shim stops")
	} else if ctx.Err() == nil {
		return err
	}
	return nil
}

func serve(ctx context.Context, config Config) error {
	if hasLeft(config.Dir) {
		return errLeft
	}
	s, err := open(config)
	if err != nil {
		return err
	}
	a := s.settings.Adoption
	if a != nil {
		s.since = a.Since
	}
	if !a.onTrial() {
		return s.run(ctx)
	}
	if config.Started(); !a.Switched {
		s.awaitIdle(ctx)
	}
	if time.Now().After(a.Deadline) {
		return fmt.Errorf("%w: its deadline passed while the shim was not running", errLapsed)
	}
	if err = s.run(ctx); ctx.Err() == nil && !errors.Is(err, errLeft) && !errors.Is(err, errLapsed) {
		err = fmt.Errorf("%w: %w", errLapsed, err)
	}
	return err
}

// run returns why it has stopped.
func (s *shim) run(ctx context.Context) (err error) {
	if s.outbox, err = s.openOutbox(); err != nil {
		return err
	}
	if s.facts, err = facts.Open(s.Dir, s.name.ID); err != nil {
		return err
	}
	s.learnVersion(s.facts.Grains())
	if s.journal, err = journal.Open(filepath.Join(s.Dir, journalFile), s.Log); err != nil {
		return err
	}
	defer s.journal.Close()

	ctx, stop := context.WithCancelCause(ctx)
	defer s.workers.Wait()
	defer stop(nil)
	if err := s.listen(ctx); err != nil {
		return err
	}
	s.measure(ctx)
	s.Log.Info("shim is running", "id", s.name.ID, "fleet", s.name.Fleet, "listen", s.settings.Listen)
	s.Started()
	deliver := s.deliverJobs
	if s.settings.Adoption.onTrial() {
		deliver = func(ctx context.Context) { s.tryMinion(ctx, stop) }
	}
	for _, work := range []func(context.Context){
		s.local.Run, s.identity.Run, s.stayConnected, deliver, s.prefetchJobKeys, s.outbox.Run, s.runJournal, s.sendFacts, s.writeStatus, s.reportMinion,
		func(ctx context.Context) {
			retry.Every(ctx, time.Minute, func() {
				debug.FreeOSMemory() // an idle process would keep what its last job needed
			})
		},
	} {
		s.workers.Go(func() { work(ctx) })
	}
	for retry.Sleep(ctx, retry.UntilBeat()) {
		if hasLeft(s.Dir) {
			return errLeft
		}
	}
	return context.Cause(ctx)
}

// note reports err unless it only says that the shim, or a caller, has stopped.
func (s *shim) note(ctx context.Context, what string, err error, args ...any) {
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		s.tally.Note(what, err, args...)
	}
}
