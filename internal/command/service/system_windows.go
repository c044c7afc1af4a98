package service

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/svc"
	"golang.org/x/sys/windows/svc/mgr"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
)

// Native returns this system's.
func Native() Service { return Service{scm{}} }

// Run runs part, under the service control manager if that started it.
func Run(ctx context.Context, part func(ctx context.Context, ready func()) error) error {
	if !isService() {
		return part(ctx, func() {})
	}
	h := &handler{run: func(stopped context.Context, ready func()) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(stopped, cancel)()
		return part(ctx, ready)
	}}
	err := svc.Run(name, h)
	return cmp.Or(h.err, err)
}

// isService is svc.IsWindowsService without its demand for session 0, in which Wine runs nothing. In doubt it is false.
func isService() bool {
	processes, err := windows.CreateToolhelp32Snapshot(windows.TH32CS_SNAPPROCESS, 0)
	if err != nil {
		return false
	}
	defer windows.CloseHandle(processes) //nolint:errcheck // it was only read
	parent := uint32(os.Getppid())
	entry := windows.ProcessEntry32{Size: uint32(unsafe.Sizeof(windows.ProcessEntry32{}))}
	for err := windows.Process32First(processes, &entry); err == nil; err = windows.Process32Next(processes, &entry) {
		if entry.ProcessID == parent {
			return strings.EqualFold(windows.UTF16ToString(entry.ExeFile[:]), "services.exe")
		}
	}
	return false
}

type handler struct {
	run func(stopped context.Context, ready func()) error
	err error
}

func (h *handler) Execute(_ []string, requests <-chan svc.ChangeRequest, status chan<- svc.Status) (ownCode bool, code uint32) {
	stopped, stop := context.WithCancel(context.Background())
	defer stop()
	ready, ended := make(chan struct{}), make(chan error, 1)
	status <- svc.Status{State: svc.StartPending, WaitHint: uint32(patience.Milliseconds())}
	go func() { ended <- h.run(stopped, sync.OnceFunc(func() { close(ready) })) }()
	for starting := ready; ; {
		select {
		case <-starting:
			starting = nil
			status <- svc.Status{State: svc.Running, Accepts: svc.AcceptStop | svc.AcceptShutdown}
		case r := <-requests:
			switch r.Cmd {
			case svc.Interrogate:
				status <- r.CurrentStatus
			case svc.Stop, svc.Shutdown:
				status <- svc.Status{State: svc.StopPending, WaitHint: uint32(patience.Milliseconds())}
				stop()
			}
		case h.err = <-ended:
			if h.err != nil {
				return true, 1
			}
			return false, 0
		}
	}
}

type scm struct{}

func (scm) program() string {
	dir, _ := windows.KnownFolderPath(windows.FOLDERID_ProgramFiles, 0)
	return filepath.Join(cmp.Or(dir, `C:\Program Files`), "Saltgate", name+".exe")
}

func (m scm) record() string { return filepath.Join(filepath.Dir(m.program()), recordFile) }

func (scm) check() error {
	manager, err := mgr.Connect()
	if err != nil {
		return fault.New(adminHint, "open the service manager: %w", err)
	}
	return manager.Disconnect()
}

func (m scm) removeProgram() error { return remove(m.program()) }

func (m scm) Describe(s Shim) string {
	return windows.ComposeCommandLine(s.logging().command(m.program())) + "\n"
}

// with gives use the service, which create may make if there is none.
func (scm) with(create func(*mgr.Mgr) (*mgr.Service, error), use func(*mgr.Service) error) error {
	manager, err := mgr.Connect()
	if err != nil {
		return fault.New(adminHint, "open the service manager: %w", err)
	}
	defer manager.Disconnect() //nolint:errcheck // only a handle
	service, err := manager.OpenService(name)
	if errors.Is(err, windows.ERROR_SERVICE_DOES_NOT_EXIST) {
		service, err = create(manager)
	}
	if err != nil {
		return err
	}
	defer service.Close()
	return use(service)
}

// settle returns the first of the states that the service reaches.
func settle(ctx context.Context, service *mgr.Service, states ...svc.State) (svc.State, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		status, err := service.Query()
		if err != nil || slices.Contains(states, status.State) {
			return status.State, err
		}
		retry.Sleep(ctx, 100*time.Millisecond)
		if ctx.Err() != nil {
			return status.State, fault.New("see shim.log in the shim's directory", "the service neither starts nor stops")
		}
	}
}

func halt(ctx context.Context, service *mgr.Service) error {
	state, err := settle(ctx, service, svc.Running, svc.Stopped)
	if err != nil || state == svc.Stopped {
		return err
	}
	_, err = service.Control(svc.Stop)
	stopsByItself := errors.Is(err, windows.ERROR_SERVICE_NOT_ACTIVE) || errors.Is(err, windows.ERROR_SERVICE_CANNOT_ACCEPT_CTRL)
	if err != nil && !stopsByItself { // as it does after leave
		return fault.New("try again", "stop the service: %w", err)
	}
	_, err = settle(ctx, service, svc.Stopped) // it is still shown as running until it has read the request
	return err
}

// configure leaves alone what an administrator may have set, such as the service's account.
func configure(service *mgr.Service, commandLine string) error {
	line, err := windows.UTF16PtrFromString(commandLine)
	if err != nil {
		return err
	}
	const same = windows.SERVICE_NO_CHANGE
	afterAnyFailure := service.SetRecoveryActionsOnNonCrashFailures(true)
	if errors.Is(afterAnyFailure, windows.ERROR_INVALID_LEVEL) { // Wine has no such setting
		afterAnyFailure = nil
	}
	return errors.Join(
		windows.ChangeServiceConfig(service.Handle, same, mgr.StartAutomatic, same, line, nil, nil, nil, nil, nil, nil),
		service.SetRecoveryActions([]mgr.RecoveryAction{{Type: mgr.ServiceRestart, Delay: 5 * time.Second}}, 0),
		afterAnyFailure,
	)
}

func (m scm) Install(ctx context.Context, s Shim) error {
	if err := place(s.Program, m.program()); err != nil {
		return err
	}
	create := func(manager *mgr.Mgr) (*mgr.Service, error) {
		return manager.CreateService(
			name, m.program(), mgr.Config{DisplayName: "Saltgate shim", Description: "Connects salt-minion to Saltgate."},
		)
	}
	return m.with(create, func(service *mgr.Service) error {
		if err := configure(service, windows.ComposeCommandLine(s.logging().command(m.program()))); err != nil {
			return fault.New(adminHint, "configure the service: %w", err)
		}
		if err := halt(ctx, service); err != nil {
			return err
		}
		if err := service.Start(); err != nil {
			return fault.New("see shim.log in "+s.Dir+", and Windows's event log", "start the service: %w", err)
		}
		if state, err := settle(ctx, service, svc.Running, svc.Stopped); err != nil || state != svc.Running {
			return cmp.Or(err, fault.New("see shim.log in "+s.Dir, "the service stopped at once"))
		}
		return nil
	})
}

func (m scm) Uninstall(ctx context.Context) error {
	return m.with(func(*mgr.Mgr) (*mgr.Service, error) { return nil, errNotInstalled }, func(service *mgr.Service) error {
		if err := halt(ctx, service); err != nil {
			return err
		}
		return service.Delete()
	})
}
