package minionshim

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/minionshim/internal/redirect"
	"github.com/saltgate/saltgate/minionshim/internal/state"
)

// Reset removes all that makes this host one minion, so that copies of its disk can each join as their own. It takes the
// identity off the roster, unless the host is a copy and the identity is another's. It can be run again after any failure.
func Reset(ctx context.Context, config Config, isCopy bool) error {
	stored, err := state.Read(config.Dir)
	if err != nil {
		return err
	}
	release, err := statedir.Claim(config.Dir)
	if err != nil {
		return fault.New("stop the shim and the minion first", "%s", err)
	}
	defer release()
	if _, err := identity.Load(config.Dir); !isCopy && !errors.Is(err, identity.ErrNone) {
		if _, err := tellCA(ctx, config, caapi.LeaveRequest{}); err != nil {
			return fault.New("try again; or pass --copy, and run `saltgate ca revoke` at the centre", "%s", err)
		}
	}
	home := stored.Home(config.Dir)
	if !stored.Left {
		r, err := redirect.New(config.Dir, stored, home, "")
		if err == nil {
			err = r.Undo(ctx, false)
		}
		if err != nil {
			return err
		}
	}
	minion, _ := home.Load(ctx) // an earlier answer will do
	for _, path := range []string{
		filepath.Join(minion.PKIDir(), "minion.pem"), filepath.Join(minion.PKIDir(), "minion.pub"), filepath.Join(stored.MinionConfig, "minion_id"),
	} {
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	}
	return state.Erase(config.Dir, stored)
}
