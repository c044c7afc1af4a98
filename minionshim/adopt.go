package minionshim

import (
	"context"
	"errors"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/minionshim/internal/jobs"
	"github.com/saltgate/saltgate/minionshim/internal/local"
	"github.com/saltgate/saltgate/minionshim/internal/redirect"
	"github.com/saltgate/saltgate/minionshim/internal/requests"
	"github.com/saltgate/saltgate/minionshim/internal/route"
	"github.com/saltgate/saltgate/minionshim/internal/state"
)

// idleFor lets a job that has just ended send its return.
const idleFor = 3 * time.Second

var errLapsed = errors.New("the adoption has failed")

func (j *joining) adopt(ctx context.Context) (Joined, error) {
	key, err := ownKey(j.keyDir(), false)
	if err == nil {
		err = portsFree(ctx, j.Listen)
	}
	if err != nil {
		return Joined{}, err
	}
	// Saved first, so that no identity of an adoption is ever taken for a settled one.
	a := &state.Adoption{Restart: j.RestartCommand, Deadline: time.Now().Add(j.Deadline)}
	j.settings.Adoption = a
	if err := j.settings.Save(j.Dir); err != nil {
		return Joined{}, err
	}
	r := j.request()
	r.Proof = enrol.MinionKey(key, caapi.MinionProof{Fleet: j.Fleet, ID: j.ID, Trial: j.Deadline})
	err = r.Enrol(ctx)
	a.Deadline = time.Now().Add(j.Deadline) // just after the CA's
	return Joined{ID: j.ID, Deadline: a.Deadline}, err
}

// clearLapsed makes room for a new join after an adoption that no shim took up.
func clearLapsed(dir string) error {
	s, _ := state.Read(dir) // there may be none
	a := s.Adoption
	_, none := identity.Load(dir)
	switch lapsed := a.OnTrial() && time.Now().After(a.Deadline); {
	case s.Leaving, lapsed && (a.Switched || statedir.Claimed(dir)):
		return fault.New("run `saltgate-shim leave`, and join again", "this host is on its way back to its master")
	case lapsed && none == nil:
		return state.Forget(dir, s)
	}
	return nil
}

// awaitIdle lets the job that started the shim return before the master's key for the minion changes. It uses up to
// half of the time that is left.
func (h *host) awaitIdle(ctx context.Context) {
	left := time.Until(h.settings.Adoption.Deadline)
	ctx, cancel := context.WithTimeout(ctx, left/2)
	defer cancel()
	h.loadMinion(ctx)
	lastBusy := time.Now()
	for range retry.Ticks(ctx, 100*time.Millisecond) {
		if route.Running(h.procDirs()...) {
			lastBusy = time.Now()
		}
		if time.Since(lastBusy) >= min(idleFor, left/4) {
			return
		}
	}
}

// trial carries an adoption out in a running shim.
type trial struct {
	*host
	minion    *local.Server
	handler   *requests.Handler
	deliverer *jobs.Deliverer
	tasks     *task.Group
}

// run moves the minion behind the shim, starts to deliver jobs, and makes the adoption last.
func (t trial) run(ctx context.Context) error {
	ctx, cancel := context.WithDeadline(ctx, t.settings.Adoption.Deadline)
	defer cancel()
	if err := t.moveMinion(ctx); err != nil {
		return err
	}
	t.tasks.Go(t.deliverer.Run)
	return t.settle(ctx)
}

func (t trial) advance(ctx context.Context, step func(*state.Adoption)) error {
	return state.Change(ctx, t.Dir, func(stored *state.Settings) {
		if stored.Adoption != nil {
			step(stored.Adoption)
		}
	})
}

// moveMinion returns once the minion runs the shim's jobs.
func (t trial) moveMinion(ctx context.Context) error {
	if err := t.view.Await(ctx, func() bool { return t.view.Link() != nil }); err != nil {
		return errors.New("no gateway could be reached")
	}
	if err := t.advance(ctx, func(a *state.Adoption) { a.Switched = true }); err != nil {
		return err
	}
	if err := t.view.Await(ctx, t.view.HasReadyMaster); err != nil {
		return errors.New("no master was ready")
	}
	vouched, err := t.view.Clock.Await(ctx)
	if err != nil {
		return errors.New("nobody vouched for the time")
	}
	if err := redirect.Apply(ctx, t.Dir, t.settings, t.home, t.name.ID, t.urls(), t.Log); err != nil {
		return err
	}
	t.Log.Info("restarting the minion behind the shim")
	if err := RestartMinion(ctx, t.settings.Adoption.Restart); err != nil {
		return err
	}
	if err := t.minion.AwaitMinion(ctx); err != nil {
		return errors.New("the minion did not answer the shim")
	}
	// The old process had ended by the time that the new one signed in.
	since := vouched.At(t.minion.FirstSignIn())
	t.deliverer.Opener.NotBefore = since
	return t.advance(ctx, func(a *state.Adoption) { a.Since = since })
}

// settle makes the adoption last, once a master has answered the minion.
func (t trial) settle(ctx context.Context) error {
	for !t.handler.WasAnswered() {
		retry.Sleep(ctx, 100*time.Millisecond)
		if ctx.Err() != nil {
			return errors.New("no master answered the minion")
		}
	}
	if err := t.advance(ctx, func(a *state.Adoption) { a.Asked = true }); err != nil {
		return err
	}
	backoff := retry.Backoff{Min: 250 * time.Millisecond, Max: 5 * time.Second}
	for {
		_, err := caapi.Settle.Call(ctx, t.identity.Client(), caapi.None{})
		if err == nil {
			t.Log.Info("the minion is adopted")
			return t.advance(context.WithoutCancel(ctx), func(a *state.Adoption) { a.Deadline = time.Time{} })
		}
		if errors.Is(err, caapi.ErrRefused) {
			return err
		}
		backoff.Wait(ctx)
		if ctx.Err() != nil {
			return err
		}
	}
}
