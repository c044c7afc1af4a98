package tunnel

import (
	"errors"
	"syscall"
)

// An address alone does not choose the interface on Linux.
const bindsDevices = true

func tune(device string, segment int) func(string, string, syscall.RawConn) error {
	return func(_, _ string, raw syscall.RawConn) (err error) {
		failed := raw.Control(func(fd uintptr) {
			if device != "" {
				err = syscall.BindToDevice(int(fd), device)
			}
			if err == nil && segment > 0 {
				err = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, segment)
			}
		})
		return errors.Join(failed, err)
	}
}
