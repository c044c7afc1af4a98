package wspoll

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// system is an epoll set that Go's own poller waits for, so it holds no thread.
type system struct{ file *os.File }

const edgeTriggered = 1 << 31

func newSystem() (*system, error) {
	fd, err := syscall.EpollCreate1(syscall.EPOLL_CLOEXEC)
	if err == nil {
		err = syscall.SetNonblock(fd, true)
	}
	if err != nil {
		return nil, os.NewSyscallError("epoll", err)
	}
	return &system{os.NewFile(uintptr(fd), "epoll")}, nil
}

// add needs no undoing, as a socket leaves the set when it closes.
func (s *system) add(socket syscall.RawConn, id uint32) error {
	set, err := s.file.SyscallConn()
	if err != nil {
		return err
	}
	var closed, failed error
	err = set.Control(func(set uintptr) {
		closed = socket.Control(func(fd uintptr) {
			event := syscall.EpollEvent{Events: syscall.EPOLLIN | syscall.EPOLLRDHUP | edgeTriggered, Fd: int32(id)}
			failed = syscall.EpollCtl(int(set), syscall.EPOLL_CTL_ADD, int(fd), &event)
		})
	})
	return cmp.Or(err, closed, failed)
}

func (s *system) wait(ctx context.Context, ready func(id uint32)) {
	defer s.file.Close()
	defer context.AfterFunc(ctx, func() { s.file.Close() })()
	set, _ := s.file.SyscallConn() // fails only for a nil file
	events := make([]syscall.EpollEvent, 256)
	_ = set.Read(func(fd uintptr) bool { // ends as the file closes
		for {
			n, err := syscall.EpollWait(int(fd), events, 0)
			for _, event := range events[:max(n, 0)] {
				ready(uint32(event.Fd))
			}
			if n < len(events) && !errors.Is(err, syscall.EINTR) {
				return false
			}
		}
	})
}

func rawOf(conn net.Conn) syscall.RawConn {
	if tcp, ok := conn.(*net.TCPConn); ok {
		raw, _ := tcp.SyscallConn() // nil, if it has no socket
		return raw
	}
	return nil
}

func readNow(raw syscall.RawConn, b []byte) (int, error) {
	var n int
	var errno syscall.Errno
	closed := raw.Read(func(fd uintptr) bool {
		n, errno = transfer(syscall.SYS_READ, fd, b)
		return true
	})
	switch {
	case closed != nil:
		return 0, closed
	case errno == syscall.EAGAIN:
		return 0, ErrIdle
	case errno != 0:
		return 0, errno
	case n == 0 && len(b) > 0:
		return 0, io.EOF
	}
	return n, nil
}

func writeNow(raw syscall.RawConn, b []byte) (n int, err error) {
	var errno syscall.Errno
	err = raw.Write(func(fd uintptr) bool {
		n, errno = transfer(syscall.SYS_WRITE, fd, b)
		return true
	})
	switch {
	case err != nil, errno == syscall.EAGAIN:
		return 0, err
	case errno != 0:
		return 0, errno
	}
	return n, nil
}

// transfer reads or writes. It does not sleep, so no signal interrupts it. If told of it, the scheduler would wake another
// thread.
func transfer(call, fd uintptr, b []byte) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall(
		call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)), //nolint:gosec // as in syscall.Write
	)
	return int(n), errno
}
