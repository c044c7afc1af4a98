//go:build unix

package health

import (
	"os/exec"
	"syscall"
)

// inOwnGroup has cmd start a process group, which is killed when its context ends, and by the result.
func inOwnGroup(cmd *exec.Cmd) (kill func()) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return func() {
		if cmd.Process != nil {
			_ = cmd.Cancel() // the group is usually empty by now
		}
	}
}
