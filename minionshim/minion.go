package minionshim

import (
	"context"
	"runtime"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/minionshim/internal/minionconf"
	"github.com/saltgate/saltgate/minionshim/internal/state"
)

// MinionDirs returns the minion's directories that the shim in dir may write to.
func MinionDirs(ctx context.Context, dir string) ([]string, error) {
	s, err := state.Read(dir)
	if err != nil {
		return nil, err
	}
	if s.Left {
		return nil, fault.New(state.JoinHint, "this host has left")
	}
	minion, err := s.Home(dir).Load(ctx)
	return []string{s.MinionConfig, minion.PKIDir()}, err
}

// DefaultMinionConfig is the directory of the minion's configuration on this system.
func DefaultMinionConfig() string { return minionconf.DefaultDir() }

// MinionService is the name of the minion's service on Linux.
func MinionService() string {
	if minionconf.IsUyuni() {
		return "venv-salt-minion"
	}
	return "salt-minion"
}

// DefaultRestart returns the command that restarts the minion of the shim in dir if it is running, or "" if that is not known.
func DefaultRestart(dir string) string {
	s, _ := state.Read(dir) // Run says what is wrong with them
	if runtime.GOOS != "linux" || s.MinionConfig != DefaultMinionConfig() || s.ProxyID != "" {
		return ""
	}
	return "systemctl try-restart " + MinionService()
}
