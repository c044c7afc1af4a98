package e2e

import (
	"encoding/hex"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
)

type socket struct {
	local, remote netip.AddrPort
	listening     bool
}

// socketsOf returns the open TCP sockets of a process and its children.
func socketsOf(t *testing.T, p *lab.Process) (sockets []socket) {
	t.Helper()
	owned := map[string]bool{}
	processes, _ := os.ReadDir("/proc")
	for _, process := range processes {
		pid, _ := strconv.Atoi(process.Name())
		if group, err := syscall.Getpgid(pid); pid == 0 || err != nil || group != p.PID() {
			continue
		}
		fds, _ := filepath.Glob(filepath.Join("/proc", process.Name(), "fd", "*"))
		for _, fd := range fds {
			target, _ := os.Readlink(fd)
			owned[target] = true
		}
	}
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table) // there may be no IPv6
		for line := range strings.Lines(string(text)) {
			if f := strings.Fields(line); len(f) > 9 && owned["socket:["+f[9]+"]"] {
				owned["socket:["+f[9]+"]"] = false // a table that changes as it is read repeats lines
				sockets = append(sockets, socket{procAddr(t, f[1]), procAddr(t, f[2]), f[3] == "0A"})
			}
		}
	}
	return sockets
}

func procAddr(t *testing.T, text string) netip.AddrPort {
	t.Helper()
	host, portText, _ := strings.Cut(text, ":")
	raw, _ := hex.DecodeString(host)
	for word := range slices.Chunk(raw, 4) {
		slices.Reverse(word) // the host's byte order
	}
	addr, ok := netip.AddrFromSlice(raw)
	port, err := strconv.ParseUint(portText, 16, 16)
	if !ok || err != nil {
		t.Fatalf("%q is no address", text)
	}
	return netip.AddrPortFrom(addr.Unmap(), uint16(port))
}
