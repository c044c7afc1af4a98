package minionshim

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/minionshim/internal/route"
)

// idleFor lets a job that has just ended send its return.
const idleFor = 3 * time.Second

// adoption is how far the move of a running minion has come. Each step is on disk
// before it is taken.
type adoption struct {
	Restart  string    `json:"restart_command"`
	Deadline time.Time `json:"deadline,omitzero"`  // zero once it is settled
	Switched bool      `json:"switched,omitempty"` // the minion, or its key on a master, may have changed
	Asked    bool      `json:"asked,omitempty"`    // the CA may have settled it
	Since    time.Time `json:"since,omitzero"`     // earlier jobs may have reached the minion directly
}

func (a *adoption) onTrial() bool { return a != nil && !a.Deadline.IsZero() }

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
	a := &adoption{Restart: j.RestartCommand, Deadline: time.Now().Add(j.Deadline)}
	j.settings.Adoption = a
	if err := j.settings.save(j.Dir); err != nil {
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
	s, _ := readSettings(dir) // there may be none
	a := s.Adoption
	_, none := identity.Load(dir)
	switch lapsed := a.onTrial() && time.Now().After(a.Deadline); {
	case s.Leaving, lapsed && (a.Switched || statedir.Claimed(dir)):
		return fault.New("run `saltgate-shim leave`, and join again", "this host is on its way back to its master")
	case lapsed && none == nil:
		return forget(dir, s)
	}
	return nil
}

// awaitIdle lets the job that started the shim return before the master's key
// for the minion changes. It uses up to half of the time that is left.
func (s *shim) awaitIdle(ctx context.Context) {
	left := time.Until(s.settings.Adoption.Deadline)
	ctx, cancel := context.WithTimeout(ctx, left/2)
	defer cancel()
	s.loadMinion(ctx)
	for busy := time.Now(); time.Since(busy) < min(idleFor, left/4) && retry.Sleep(ctx, 100*time.Millisecond); {
		if route.Running(s.procDirs()...) {
			busy = time.Now()
		}
	}
}

func (s *shim) advance(ctx context.Context, step func(*adoption)) error {
	return changeSettings(ctx, s.Dir, func(stored *settings) {
		if stored.Adoption != nil {
			step(stored.Adoption)
		}
	})
}

// moveMinion returns once the minion runs the shim's jobs.
func (s *shim) moveMinion(ctx context.Context) error {
	if s.view.changed.Until(ctx, func() bool { return s.view.currentLink() != nil }) != nil {
		return errors.New("no gateway could be reached")
	}
	skew := time.Duration(0)
	if err := s.advance(ctx, func(a *adoption) { a.Switched = true }); err != nil {
		return err
	}
	if s.view.changed.Until(ctx, func() (ok bool) { _, ok = s.view.Pick(); return ok }) != nil {
		return errors.New("no master was ready")
	}
	if l := s.view.currentLink(); l != nil {
		skew = l.skew
	}
	if err := redirect(ctx, s.Dir, s.settings, s.home, s.name.ID, s.urls(), s.Log); err != nil {
		return err
	}
	s.Log.Info("restarting the minion behind the shim")
	if err := restartMinion(ctx, s.settings.Adoption.Restart); err != nil {
		return err
	}
	if s.local.AwaitMinion(ctx) != nil {
		return errors.New("the minion did not answer the shim")
	}
	// The old process had ended by the time that the new one signed in.
	s.since = s.local.FirstSignIn().Add(-skew)
	return s.advance(ctx, func(a *adoption) { a.Since = s.since })
}

// settle makes the adoption last, once a master has answered the minion.
func (s *shim) settle(ctx context.Context) error {
	for !s.answered.Load() {
		if !retry.Sleep(ctx, 100*time.Millisecond) {
			return errors.New("no master answered the minion")
		}
	}
	if err := s.advance(ctx, func(a *adoption) { a.Asked = true }); err != nil {
		return err
	}
	for backoff := (retry.Backoff{Min: 250 * time.Millisecond, Max: 5 * time.Second}); ; {
		_, err := caapi.Settle.Call(ctx, s.identity.Client(), caapi.None{})
		if err == nil {
			s.Log.Info("the minion is adopted")
			return s.advance(context.WithoutCancel(ctx), func(a *adoption) { a.Deadline = time.Time{} })
		}
		if errors.Is(err, caapi.ErrRefused) || !backoff.Wait(ctx) {
			return err
		}
	}
}

// tryMinion carries an adoption out, and then delivers jobs. If it fails it stops
// the shim, with errLapsed as the cause.
func (s *shim) tryMinion(ctx context.Context, stop context.CancelCauseFunc) {
	trial, cancel := context.WithDeadline(ctx, s.settings.Adoption.Deadline)
	defer cancel()
	err := s.moveMinion(trial)
	if err == nil {
		s.workers.Go(func() { s.deliverJobs(ctx) })
		err = s.settle(trial)
	}
	if err != nil {
		stop(fmt.Errorf("%w: %w", errLapsed, err))
	}
}
