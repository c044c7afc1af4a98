package minionshim

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/minionshim/internal/outbox"
	"github.com/saltgate/saltgate/minionshim/internal/redirect"
	"github.com/saltgate/saltgate/minionshim/internal/state"
)

const (
	restartTimeout = 3 * time.Minute
	tellCATime     = 20 * time.Second
	emptyWithin    = 5 * time.Second
	stopWithin     = 30 * time.Second
)

var errLeft = errors.New("the host has left")

// Left is how a leave has ended.
type Left struct {
	Told       bool `json:"ca_told"`
	Adopted    bool `json:"adopted"`     // so the minion was restarted, on its old master
	HandedBack bool `json:"handed_back"` // a master has its own key again
}

// Leave takes the host off the roster, and gives the minion its old configuration.
// It can be run again after any failure.
func Leave(ctx context.Context, config Config, force bool) (Left, error) {
	return leave(ctx, config, force, caapi.LeaveRequest{})
}

// Withdraw undoes a join that has come to nothing. Its token can then be used again.
func Withdraw(ctx context.Context, config Config) (Left, error) {
	return leave(ctx, config, true, caapi.LeaveRequest{Refund: true})
}

func leave(ctx context.Context, config Config, force bool, request caapi.LeaveRequest) (left Left, err error) {
	stored, err := state.Read(config.Dir)
	if err != nil {
		return left, err
	}
	if stored.Left {
		return left, fault.New("there is nothing to do", "this host has left already")
	}
	if !force && !stored.Leaving {
		if err := awaitEmptyOutbox(ctx, config.Dir); err != nil {
			return left, err
		}
	}
	if _, err := identity.Load(config.Dir); !errors.Is(err, identity.ErrNone) {
		left, err = tellCA(ctx, config, request)
		if err != nil && !force {
			return left, fault.New("try again; or pass --force, and run `saltgate ca revoke --hand-back` at the centre", "%s", err)
		}
	}
	if err := state.Change(ctx, config.Dir, func(s *state.Settings) { s.Leaving = true }); err != nil {
		return left, err
	}
	release, err := statedir.Claim(config.Dir)
	for asked := time.Now(); err != nil && time.Since(asked) < stopWithin && ctx.Err() == nil; {
		release, err = statedir.Claim(config.Dir)
	}
	if err != nil {
		return left, fault.New("stop the shim, and run this again", "%s", err)
	}
	defer release()
	stored, err = state.Read(config.Dir)
	if err != nil || stored.Left {
		return left, err
	}
	left.Adopted = stored.Adoption != nil
	unstarted, err := restoreMinion(ctx, config.Dir, stored, left.HandedBack)
	if err != nil {
		return left, err
	}
	return left, cmp.Or(state.Forget(config.Dir, stored), unstarted)
}

func awaitEmptyOutbox(ctx context.Context, dir string) error {
	for asked := time.Now(); ; {
		waiting, err := outbox.CountWaiting(filepath.Join(dir, state.OutboxDir))
		if err != nil {
			return fault.New("mend that, or pass --force", "cannot tell whether returns wait in the outbox: %w", err)
		}
		if waiting == 0 {
			return nil
		}
		retry.Sleep(ctx, 100*time.Millisecond)
		if time.Since(asked) > emptyWithin || ctx.Err() != nil {
			return fault.New("let the shim send them, or pass --force", "%d return(s) and event(s) wait in the outbox", waiting)
		}
	}
}

func tellCA(ctx context.Context, config Config, request caapi.LeaveRequest) (Left, error) {
	h, err := openHost(config)
	if err != nil {
		return Left{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, tellCATime)
	defer cancel()
	response, err := caapi.Leave.Call(ctx, h.identity.Client(), request)
	return Left{Told: err == nil, HandedBack: response.HandedBack}, err
}

// restoreMinion reports a failed restart apart, as that must not keep the host from leaving.
func restoreMinion(ctx context.Context, dir string, s state.Settings, handedBack bool) (unstarted, err error) {
	a := s.Adoption
	if a.OnTrial() && !a.Switched {
		return nil, nil
	}
	r, err := redirect.New(dir, s, s.Home(dir), "")
	if err != nil {
		return nil, err
	}
	if err := r.Undo(ctx, a != nil && !handedBack); err != nil || a == nil {
		return nil, err
	}
	return RestartMinion(ctx, a.Restart), ctx.Err()
}

// goBack undoes an adoption that has failed. The minion comes first, and needs no CA.
func goBack(ctx context.Context, config Config, why error) error {
	config.Log.Warn("going back to the old master", fault.Attr(why))
	left, unheard := tellCA(ctx, config, caapi.LeaveRequest{})
	stored, err := state.Read(config.Dir)
	if err == nil && ctx.Err() == nil {
		var unstarted error
		unstarted, err = restoreMinion(ctx, config.Dir, stored, left.HandedBack)
		if unstarted != nil {
			config.Log.Error("the minion has its old configuration, and was not restarted", fault.Attr(unstarted))
		}
	}
	if err != nil || ctx.Err() != nil {
		return err
	}
	// If the CA has settled it after all, only this makes the masters hand the key back.
	backoff := retry.Backoff{Min: time.Second, Max: time.Minute}
	for stored.Adoption.Asked && unheard != nil && !errors.Is(unheard, caapi.ErrRefused) {
		config.Log.Warn("cannot tell the CA yet", fault.Attr(unheard))
		backoff.Wait(ctx)
		if ctx.Err() != nil || state.HasLeft(config.Dir) {
			return nil
		}
		_, unheard = tellCA(ctx, config, caapi.LeaveRequest{})
	}
	return state.Forget(config.Dir, stored)
}

// RestartMinion runs a shell command that does so.
func RestartMinion(ctx context.Context, command string) error {
	ctx, cancel := context.WithTimeout(ctx, restartTimeout)
	defer cancel()
	cmd := shellCommand(ctx, command)
	// A file, as a daemon that it starts would hold a pipe open, or die of its closing.
	out, err := os.CreateTemp("", "saltgate-restart")
	if err != nil {
		return err
	}
	defer os.Remove(out.Name())
	defer out.Close()
	cmd.Stdout, cmd.Stderr = out, out
	if err := cmd.Run(); err != nil {
		said := make([]byte, 300)
		n, _ := out.ReadAt(said, 0)
		return fault.New(
			"restart salt-minion yourself, and check --restart-command",
			"restart the minion with %q: %w: %q",
			command, err, said[:n],
		)
	}
	return nil
}
