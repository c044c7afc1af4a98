package upgrade

import (
	"context"
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

const programSuffix = ".exe"

func childAttributes() *syscall.SysProcAttr { return nil }

// tieToParent ends even a child that hangs, if the parent is killed. Without that, the end of its input still stops any other.
func tieToParent(child *os.Process) (release func()) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return func() {}
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	// What the child starts stays out of the job, as that may be the minion.
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | windows.JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK
	//nolint:gosec // the call takes a pointer
	_, _ = windows.SetInformationJobObject(
		job, windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)),
	)
	_ = child.WithHandle(func(handle uintptr) { _ = windows.AssignProcessToJobObject(job, windows.Handle(handle)) })
	return func() { _ = windows.CloseHandle(job) }
}

// become stays as the parent until the service next starts, as a process cannot become another program here.
func become(ctx context.Context, program string) error {
	c, err := startChild(program, roleHeir)
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		c.stop()
		return nil
	case <-c.ended:
	}
	if !c.cmd.ProcessState.Success() {
		return fmt.Errorf("the shim ended: %s", c.cmd.ProcessState)
	}
	return nil
}
