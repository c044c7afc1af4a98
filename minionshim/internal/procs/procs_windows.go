package procs

import (
	"bytes"
	"encoding/binary"
	"net"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/windows"
)

var getExtendedTCPTable = windows.NewLazySystemDLL("iphlpapi.dll").NewProc("GetExtendedTcpTable")

// These are MIB_TCPROW_OWNER_PID and MIB_TCP6ROW_OWNER_PID. A port is in network order, in the first two bytes.
type (
	row4 struct {
		State      uint32
		Local      [4]byte
		LocalPort  [4]byte
		Remote     [4]byte
		RemotePort [4]byte
		PID        uint32
	}
	row6 struct {
		Local       [16]byte
		LocalScope  uint32
		LocalPort   [4]byte
		Remote      [16]byte
		RemoteScope uint32
		RemotePort  [4]byte
		State       uint32
		PID         uint32
	}
)

// IsOtherUser is always false, as it is not looked at here.
func IsOtherUser(net.Conn, string) bool { return false }

func opener(from, to netip.AddrPort, _ []int) (int, error) {
	is := func(end netip.AddrPort, address []byte, port [4]byte) bool {
		return bytes.Equal(end.Addr().AsSlice(), address) && end.Port() == binary.BigEndian.Uint16(port[:])
	}
	if from.Addr().Is4() {
		for _, row := range connections[row4](windows.AF_INET) {
			if is(from, row.Local[:], row.LocalPort) && is(to, row.Remote[:], row.RemotePort) {
				return int(row.PID), nil
			}
		}
		return 0, ErrHidden
	}
	for _, row := range connections[row6](windows.AF_INET6) {
		if is(from, row.Local[:], row.LocalPort) && is(to, row.Remote[:], row.RemotePort) {
			return int(row.PID), nil
		}
	}
	return 0, ErrHidden
}

// connections returns the system's TCP connections, or none if it cannot.
func connections[Row row4 | row6](family uintptr) []Row {
	const ownerPIDConnections, tries = 4, 5
	size := uint32(64 << 10)
	for range tries {
		table := make([]byte, size)
		//nolint:gosec // the call takes pointers
		status, _, _ := getExtendedTCPTable.Call(
			uintptr(unsafe.Pointer(&table[0])), uintptr(unsafe.Pointer(&size)), 0, family, ownerPIDConnections, 0,
		)
		if windows.Errno(status) == windows.ERROR_INSUFFICIENT_BUFFER {
			size *= 2
			continue
		}
		if status != 0 {
			return nil
		}
		rows := make([]Row, binary.LittleEndian.Uint32(table))
		if _, err := binary.Decode(table[4:], binary.LittleEndian, rows); err != nil {
			return nil
		}
		return rows
	}
	return nil
}

func inspect(pid int) (process Process, parent int, running bool) {
	const stillActive = 259
	handle, err := windows.OpenProcess(windows.PROCESS_QUERY_LIMITED_INFORMATION, false, uint32(pid))
	if err != nil {
		return Process{}, 0, false
	}
	defer windows.CloseHandle(handle) //nolint:errcheck // it was only read
	var info windows.PROCESS_BASIC_INFORMATION
	var created, exited, kernel, user windows.Filetime
	//nolint:gosec // the call takes a pointer
	err = windows.NtQueryInformationProcess(handle, windows.ProcessBasicInformation, unsafe.Pointer(&info), uint32(unsafe.Sizeof(info)), nil)
	if err != nil || info.ExitStatus != stillActive {
		return Process{}, 0, false
	}
	if err := windows.GetProcessTimes(handle, &created, &exited, &kernel, &user); err != nil {
		return Process{}, 0, false
	}
	return Process{pid, uint64(created.Nanoseconds())}, int(info.InheritedFromUniqueProcessId), true
}

// isStopped is always false, as Windows suspends only threads.
func isStopped(int) bool { return false }
