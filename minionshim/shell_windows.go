package minionshim

import (
	"context"
	"os/exec"
	"syscall"
)

// shellCommand passes line as it is. Go would escape its quotes in a way that cmd does not read.
func shellCommand(ctx context.Context, line string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "cmd")
	cmd.SysProcAttr = &syscall.SysProcAttr{CmdLine: `cmd /S /C "` + line + `"`}
	return cmd
}
