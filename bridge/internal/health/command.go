package health

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os/exec"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
)

const commandEvery = 5 * time.Second

// WatchCommand keeps the check Command until ctx ends. An empty command passes.
func (m *Monitor) WatchCommand(ctx context.Context, command string) {
	if command == "" {
		m.Set(Command, nil)
		return
	}
	retry.Every(ctx, commandEvery, func() {
		ctx, cancel := context.WithTimeout(ctx, 2*commandEvery)
		defer cancel()
		m.Set(Command, runCommand(ctx, command))
	})
}

// runCommand leaves none of the command's children behind, and puts the end of its output in its error.
func runCommand(ctx context.Context, command string) error {
	var output tail
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", command)
	cmd.Stdout = &output
	cmd.Stderr = &output
	cmd.WaitDelay = time.Second
	killGroup := inOwnGroup(cmd)
	err := cmd.Run()
	killGroup()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	return fault.New("run it by hand to see why", "--ready-command failed: %w: %q", cmp.Or(ctx.Err(), err), bytes.TrimSpace(output))
}

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	const kept = 200
	all := slices.Concat(*t, p)
	*t = all[max(0, len(all)-kept):]
	return len(p), nil
}
