package tunnel

import "golang.org/x/sys/windows"

// The errors of Winsock. Those of package syscall are made up here, and no call returns them.
const (
	errNoSuchAddress = windows.WSAEADDRNOTAVAIL
	errRefused       = windows.WSAECONNREFUSED
	errReset         = windows.WSAECONNRESET
	errBroken        = windows.WSAECONNABORTED
)
