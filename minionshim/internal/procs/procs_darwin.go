package procs

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// IsOtherUser is always false, as it is not looked at here.
func IsOtherUser(net.Conn, string) bool { return false }

// opener asks lsof, as macOS has no interface for this without cgo. Salt spawns its jobs there, so they inherit no socket.
func opener(from, to netip.AddrPort, _ []int) (int, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	out, err := exec.CommandContext(ctx, "/usr/sbin/lsof", "-nP", "-Fpn", "-iTCP@"+from.String()).Output()
	if err != nil {
		return 0, fmt.Errorf("%w: lsof: %w", ErrHidden, err)
	}
	pid := 0
	for field := range strings.FieldsSeq(string(out)) {
		if id, isProcess := strings.CutPrefix(field, "p"); isProcess {
			pid, _ = strconv.Atoi(id)
		}
		if field == "n"+from.String()+"->"+to.String() {
			return pid, nil
		}
	}
	return 0, ErrHidden
}

func inspect(pid int) (process Process, parent int, running bool) {
	const zombie = 5
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil || info.Proc.P_stat == zombie {
		return Process{}, 0, false
	}
	return Process{pid, uint64(info.Proc.P_starttime.Nano())}, int(info.Eproc.Ppid), true
}

func isStopped(pid int) bool {
	const stopped = 4
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	return err == nil && info.Proc.P_stat == stopped
}
