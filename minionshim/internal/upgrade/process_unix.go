//go:build !windows

package upgrade

import (
	"context"
	"os"
	"syscall"
)

const programSuffix = ""

// tieToParent returns what ends the child's own children.
func tieToParent(child *os.Process) (release func()) {
	return func() { _ = syscall.Kill(-child.Pid, syscall.SIGKILL) } // there are seldom any
}

// become keeps the process id, so whatever has started the shim goes on watching it.
func become(_ context.Context, program string) error {
	return syscall.Exec(program, os.Args, os.Environ()) //nolint:gosec // it has passed its trial
}
