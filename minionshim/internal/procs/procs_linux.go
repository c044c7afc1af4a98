package procs

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// These are inet_diag_req_v2 and inet_diag_msg, of sock_diag(7).
type (
	socketID struct {
		SourcePort, DestinationPort [2]byte
		Source, Destination         [16]byte
		Interface                   uint32
		Cookie                      [2]uint32
	}
	socketRequest struct {
		Header                          unix.NlMsghdr
		Family, Protocol, Extensions, _ uint8
		States                          uint32
		ID                              socketID
	}
	socketReply struct {
		Header                            unix.NlMsghdr
		Family, State, Timer, Retransmits uint8
		ID                                socketID
		Expires, ReadQueue, WriteQueue    uint32
		UID, Inode                        uint32
	}
)

// findSocket asks the kernel for one socket. Reading /proc/net/tcp would take seconds on a busy server.
func findSocket(from, to netip.AddrPort) (reply socketReply, err error) {
	const all = math.MaxUint32
	request := socketRequest{Family: unix.AF_INET, Protocol: unix.IPPROTO_TCP, States: all, ID: socketID{Cookie: [2]uint32{all, all}}}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	if from.Addr().Is6() {
		request.Family = unix.AF_INET6
	}
	binary.BigEndian.PutUint16(request.ID.SourcePort[:], from.Port())
	binary.BigEndian.PutUint16(request.ID.DestinationPort[:], to.Port())
	copy(request.ID.Source[:], from.Addr().AsSlice())
	copy(request.ID.Destination[:], to.Addr().AsSlice())
	message, err := binary.Append(nil, binary.NativeEndian, request)
	if err != nil {
		return reply, err
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return reply, err
	}
	defer unix.Close(fd)
	if err := unix.Sendto(fd, message, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return reply, err
	}
	// The kernel has answered by the time that Sendto returns.
	answer := make([]byte, 1024)
	if _, _, err := unix.Recvfrom(fd, answer, unix.MSG_DONTWAIT); err != nil {
		return reply, err
	}
	if _, err := binary.Decode(answer, binary.NativeEndian, &reply); err != nil {
		return reply, err
	}
	if reply.Header.Type != unix.SOCK_DIAG_BY_FAMILY || reply.Inode == 0 {
		return reply, errors.New("the kernel shows no such socket")
	}
	return reply, nil
}

// IsOtherUser reports whether the other end of conn surely belongs to neither root nor the owner of the file at path.
func IsOtherUser(conn net.Conn, path string) bool {
	socket, err := findSocket(addrPort(conn.RemoteAddr()), addrPort(conn.LocalAddr()))
	if err != nil || socket.UID == 0 {
		return false
	}
	var file unix.Stat_t
	return unix.Stat(path, &file) != nil || file.Uid != socket.UID
}

// opener returns the oldest ancestor that holds the socket, since a forked child holds its parent's too.
func opener(from, to netip.AddrPort, likely []int) (int, error) {
	socket, err := findSocket(from, to)
	if err != nil {
		return 0, fmt.Errorf("%w: %w", ErrHidden, err)
	}
	link := fmt.Sprintf("socket:[%d]", socket.Inode)
	isHolder := func(pid int) bool { return holds(pid, link) }
	at := slices.IndexFunc(likely, isHolder)
	if at < 0 {
		likely = youngestFirst()
		at = slices.IndexFunc(likely, isHolder)
	}
	if at < 0 {
		return 0, fault.WithHint(
			ErrHidden,
			"run `saltgate-shim service install` again, or give the shim CAP_SYS_PTRACE and the minion's process namespace",
		)
	}
	pid := likely[at]
	for range maxDepth {
		_, parent, _ := inspect(pid)
		if !isHolder(parent) {
			break
		}
		pid = parent
	}
	return pid, nil
}

func holds(pid int, link string) bool {
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	descriptors, _ := os.ReadDir(dir) // it may have ended, or be hidden
	return slices.ContainsFunc(descriptors, func(descriptor fs.DirEntry) bool {
		target, _ := os.Readlink(dir + descriptor.Name())
		return target == link
	})
}

// youngestFirst lists all processes. A new connection is nearly always a young one's.
func youngestFirst() (pids []int) {
	entries, _ := os.ReadDir("/proc") // with none, the caller finds no holder
	started := map[int]uint64{}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		process, _, _ := inspect(pid)
		started[pid] = process.Started
		pids = append(pids, pid)
	}
	slices.SortFunc(pids, func(a, b int) int { return cmp.Compare(started[b], started[a]) })
	return pids
}

// These count from the field after the name, in proc_pid_stat(5).
const stateAt, parentAt, startedAt = 0, 1, 19

// statOf returns no fields for a process that has ended.
func statOf(pid int) []string {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
}

func isStopped(pid int) bool {
	fields := statOf(pid)
	return len(fields) > stateAt && fields[stateAt] == "T"
}

func inspect(pid int) (process Process, parent int, running bool) {
	fields := statOf(pid)
	if len(fields) <= startedAt || fields[stateAt] == "Z" {
		return Process{}, 0, false
	}
	parent, _ = strconv.Atoi(fields[parentAt])
	started, _ := strconv.ParseUint(fields[startedAt], 10, 64)
	return Process{pid, started}, parent, true
}
