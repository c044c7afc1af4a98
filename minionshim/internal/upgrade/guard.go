package upgrade

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/base/task"
)

const (
	// holdFor is how long a new program must stay well, so that one which crashes as it connects does not pass.
	holdFor = 2 * time.Second
	// startWithin is less than the 15 s for which Salt tries to send a return. Nobody takes one until a program has started.
	startWithin = 10 * time.Second
)

// ErrNotStarted is Check's answer while no program has opened the minion's ports.
var ErrNotStarted = errors.New("it had not started")

// Guard runs a shim, and the trials of its upgrades.
type Guard struct {
	Dir string
	// Serve is the shim. It runs until its context ends, and may be called again.
	Serve func(context.Context) error
	// Check reports why the program that serves Dir now has yet to prove itself.
	Check func(needsMinion bool) error
	// Started tells the service manager, which must not wait for a trial.
	Started func()
	Log     *slog.Logger
}

// Run returns when Serve does of its own accord, or ctx ends. After an upgrade this process becomes the new program.
func (g Guard) Run(ctx context.Context) error {
	ctx, stop := whileParentRuns(ctx)
	defer stop()
	if IsOnTrial() {
		return g.Serve(ctx)
	}
	for ctx.Err() == nil {
		ended, program := g.settle(ctx)
		if ctx.Err() != nil {
			break
		}
		if program != "" {
			g.Started()
			return become(ctx, program)
		}
		isRequested, err := g.serveUntilRequest(ctx, ended)
		if !isRequested {
			return err
		}
	}
	return nil
}

// serveUntilRequest passes over the request for one candidate, whose end a full disk may have kept from the record.
func (g Guard) serveUntilRequest(ctx context.Context, ended string) (isRequested bool, err error) {
	serving, stop := context.WithCancel(ctx)
	defer stop()
	watching := task.NewGroup(serving)
	watching.Go(func(ctx context.Context) {
		for !isRequested && retry.Sleep(ctx, retry.UntilBeat()) {
			r := Read(g.Dir)
			isRequested = r.Phase == Requested && r.Candidate != ended
		}
		stop()
	})
	err = g.Serve(serving)
	watching.Stop()
	return isRequested, err
}

// settle brings the latest upgrade to its end. It returns that one's candidate, and the program if it has replaced it.
func (g Guard) settle(ctx context.Context) (candidate, program string) {
	r := Read(g.Dir)
	_, isGone := os.Stat(r.Candidate)
	if !r.IsUnderWay() && isGone != nil {
		return r.Candidate, ""
	}
	unlock, err := statedir.Lock(ctx, g.Dir, lockName)
	if err != nil {
		g.Log.Warn("cannot take up the upgrade", fault.Attr(err))
		return r.Candidate, ""
	}
	defer unlock()
	r = Read(g.Dir)
	switch r.Phase {
	case Requested:
		err = g.try(ctx, r)
	case OnTrial:
		err = errors.New("the host or the shim was restarted during its trial")
	case Confirmed: // the power failed before the program was replaced
	default:
		return r.Candidate, ""
	}
	if err == nil {
		err = statedir.ReplaceProgram(r.Candidate, r.Program)
	}
	if err == nil {
		g.Log.Info("the upgrade is confirmed", "sha256", r.SHA256)
		return r.Candidate, r.Program
	}
	g.Log.Warn("the upgrade is rolled back", "sha256", r.SHA256, fault.Attr(err))
	if err := r.rollBack(g.Dir, err.Error()); err != nil {
		g.Log.Warn("cannot record that", fault.Attr(err))
	}
	return r.Candidate, ""
}

// try returns nil if the candidate has proved itself, and that is on disk. It has stopped the candidate either way.
func (g Guard) try(ctx context.Context, r Record) error {
	g.Started()
	g.Log.Info("trying an upgrade", "sha256", r.SHA256, "deadline", r.Deadline)
	if err := r.save(g.Dir, OnTrial); err != nil {
		return err
	}
	sum, err := SumOf(r.Candidate)
	if err != nil || sum != r.SHA256 {
		return errors.New("its copy is damaged")
	}
	c, err := startChild(r.Candidate, roleTrial)
	if err != nil {
		return fmt.Errorf("it cannot be started: %w", errors.Unwrap(err))
	}
	err = g.watch(ctx, c, r)
	if errors.Is(err, ErrNotStarted) {
		c.kill()
	}
	c.stop()
	if err != nil {
		return err
	}
	return r.save(g.Dir, Confirmed)
}

func (g Guard) watch(ctx context.Context, c *child, r Record) error {
	deadline := time.Now().Add(r.Deadline)
	lastUnwell, startLimit := time.Now(), max(startWithin, r.Deadline/5)
	startBy := time.Now().Add(startLimit)
	for {
		select {
		case <-c.ended:
			return fmt.Errorf("it ended: %s", c.cmd.ProcessState)
		case <-ctx.Done():
			return errors.New("the shim was stopped during its trial")
		case <-time.After(100 * time.Millisecond):
		}
		why := g.Check(r.NeedsMinion)
		switch {
		case why == nil && time.Since(lastUnwell) >= holdFor:
			return nil
		case why == nil:
		case errors.Is(why, ErrNotStarted) && time.Now().After(startBy):
			return fmt.Errorf("after %s, %w", startLimit, why)
		case time.Now().After(deadline):
			return fmt.Errorf("after %s, %w", r.Deadline, why)
		default:
			lastUnwell = time.Now()
		}
	}
}
