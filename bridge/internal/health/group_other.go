//go:build !unix

package health

import "os/exec"

func inOwnGroup(*exec.Cmd) (kill func()) { return func() {} }
