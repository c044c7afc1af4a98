package upgrade

import "syscall"

// childAttributes leaves the child in the parent's process group, which launchd ends with the parent.
func childAttributes() *syscall.SysProcAttr { return nil }
