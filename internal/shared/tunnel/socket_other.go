//go:build !linux

package tunnel

import "syscall"

const bindsDevices = false

func tune(string, int) func(string, string, syscall.RawConn) error { return nil }
