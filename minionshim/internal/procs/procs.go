// Package procs finds the process at the other end of a loopback connection.
//
// Salt's requests carry no jid, so this is how the shim tells whose they are. It keeps no state.
package procs

import (
	"errors"
	"net"
	"net/netip"
)

// Process is one run of a program. Started tells it from a later one with the same id.
type Process struct {
	PID     int    `msgpack:"pid"`
	Started uint64 `msgpack:"started"`
}

// ErrHidden means that the system does not say who holds a connection.
var ErrHidden = errors.New("the process at the other end of a local connection cannot be seen")

// maxDepth ends a walk up parents whose ids were reused meanwhile.
const maxDepth = 64

// Lineage returns the process that opened the other end of conn, and then its ancestors.
// It looks first at the likely process ids.
func Lineage(conn net.Conn, likely []int) ([]Process, error) {
	pid, err := opener(addrPort(conn.RemoteAddr()), addrPort(conn.LocalAddr()), likely)
	if err != nil {
		return nil, err
	}
	var lineage []Process
	for len(lineage) < maxDepth {
		process, parent, running := inspect(pid)
		// A younger process has only been given the id of a parent that has ended.
		if !running || len(lineage) > 0 && process.Started > lineage[len(lineage)-1].Started {
			break
		}
		lineage = append(lineage, process)
		pid = parent
	}
	if len(lineage) == 0 {
		return nil, ErrHidden
	}
	return lineage, nil
}

// Alive reports whether p still runs.
func (p Process) Alive() bool {
	now, _, running := inspect(p.PID)
	return running && now == p
}

// IsFrozen reports whether a signal has stopped p.
func (p Process) IsFrozen() bool { return p.PID != 0 && isStopped(p.PID) }

// Find returns the process that has that id now.
func Find(pid int) (process Process, running bool) {
	process, _, running = inspect(pid)
	return process, running
}

func addrPort(addr net.Addr) netip.AddrPort {
	parsed, _ := netip.ParseAddrPort(addr.String()) // anything else finds no socket
	return parsed
}

// PIDs returns the ids of the processes.
func PIDs(all []Process) (pids []int) {
	for _, p := range all {
		pids = append(pids, p.PID)
	}
	return pids
}
