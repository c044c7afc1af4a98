// Package minionshim is the master of one stock salt-minion, on loopback. It keeps one WebSocket to the gateways, and
// carries the minion's jobs and requests over it, sealed to the fleet's bridges.
//
// Run starts the components in internal/, and wiring.go connects them. The other exported functions are the commands
// of saltgate-shim: they run in a process of their own, beside the shim or without one.
package minionshim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/shared/metrics"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
	"github.com/saltgate/saltgate/minionshim/internal/journal"
	"github.com/saltgate/saltgate/minionshim/internal/state"
)

// DefaultOutboxSize holds a few of the largest messages.
const DefaultOutboxSize = 512 << 20

// Config says how to run a shim that has joined.
type Config struct {
	Dir        string
	URLs       []string       // tried first, in place of those given to join
	Network    tunnel.Options // and so is what these say
	OutboxSize int64
	// RestartMinion is a command for the shell. With none, a minion that has lost its way is only reported.
	RestartMinion string
	Software      string
	Program       string // the file that an upgrade replaces; only a shim under a Guard has it
	Log           *slog.Logger
	Metrics       *metrics.Registry
	// Started is called, maybe again, when the minion's ports are open or the shim
	// begins a wait that whoever started it must not share.
	Started func()

	readOnly bool // it only looks, beside the shim that runs
}

// Check reports what is wrong with the settings, and touches nothing.
func (c Config) Check() error {
	_, err := c.Network.Dialer()
	return err
}

// Rekey gives the shim in config.Dir a new key. A running one takes it up.
func Rekey(ctx context.Context, config Config) error {
	h, err := openHost(config)
	if err != nil {
		return err
	}
	return h.identity.Rekey(ctx)
}

// Run serves the minion until ctx ends, or the host leaves.
func Run(ctx context.Context, config Config) error {
	if config.Started == nil {
		config.Started = func() {}
	}
	state.MendAfterPowerCut(config.Dir, config.Log)
	stored, err := state.Read(config.Dir)
	if err != nil {
		_, why := openHost(config)
		return cmp.Or(why, err)
	}
	release, err := statedir.Claim(config.Dir)
	if err != nil {
		return err
	}
	defer release()
	statedir.Sweep(config.Dir)
	status := filepath.Join(config.Dir, state.StatusFile)
	_ = os.Remove(status) // that of a run that was killed, if any
	defer os.Remove(status)
	if stored.Pending != nil {
		config.Started()
		err = awaitAcceptance(ctx, config, stored)
	}
	if err == nil {
		err = serve(ctx, config)
	}
	if errors.Is(err, errLapsed) {
		err = goBack(ctx, config, err)
		if err == nil && state.HasLeft(config.Dir) {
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
	if state.HasLeft(config.Dir) {
		return errLeft
	}
	h, err := openHost(config)
	if err != nil {
		return err
	}
	adoption := h.settings.Adoption
	if !adoption.OnTrial() {
		return h.run(ctx)
	}
	config.Started()
	if !adoption.Switched {
		h.awaitIdle(ctx)
	}
	if time.Now().After(adoption.Deadline) {
		return fmt.Errorf("%w: its deadline passed while the shim was not running", errLapsed)
	}
	err = h.run(ctx)
	if ctx.Err() != nil || errors.Is(err, errLeft) || errors.Is(err, errLapsed) {
		return err
	}
	return fmt.Errorf("%w: %w", errLapsed, err)
}

// run returns why it has stopped.
func (h *host) run(ctx context.Context) error {
	jobLog, err := journal.Open(filepath.Join(h.Dir, state.JournalFile), h.Log)
	if err != nil {
		return err
	}
	defer jobLog.Close()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	tasks := task.NewGroup(ctx)
	defer tasks.Stop()
	s, err := newShim(h, jobLog, tasks)
	if err != nil {
		return err
	}
	h.Log.Info("shim is running", "id", h.name.ID, "fleet", h.name.Fleet, "listen", h.settings.Listen)
	h.Started()
	s.start(stop)
	for ctx.Err() == nil {
		retry.Sleep(ctx, retry.UntilBeat())
		if ctx.Err() == nil && state.HasLeft(h.Dir) {
			return errLeft
		}
	}
	return context.Cause(ctx)
}
