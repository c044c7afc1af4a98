//go:build !unix

package bridge

import "os/exec"

func inOwnGroup(*exec.Cmd) (kill func()) { return func() {} }
