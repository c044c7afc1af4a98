//go:build unix

package zmtp

import (
	"errors"
	"net"
	"syscall"
)

// quiet reports whether the peer has neither sent anything nor hung up.
func quiet(conn net.Conn) (is bool) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { // on a failure it is not
				_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
				is = errors.Is(err, syscall.EAGAIN)
			})
		}
	}
	return is
}
