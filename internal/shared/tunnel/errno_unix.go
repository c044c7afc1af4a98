//go:build !windows

package tunnel

import "syscall"

// The errors of sockets, which have other numbers on Windows.
const (
	errNoSuchAddress = syscall.EADDRNOTAVAIL
	errRefused       = syscall.ECONNREFUSED
	errReset         = syscall.ECONNRESET
	errBroken        = syscall.EPIPE
)
