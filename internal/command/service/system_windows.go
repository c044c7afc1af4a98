package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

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
	if is, _ := svc.IsWindowsService(); !is { // in doubt, it is a console's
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

// settle returns the state that the service reaches.
func settle(ctx context.Context, service *mgr.Service) (svc.State, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		status, err := service.Query()
		if err != nil || status.State == svc.Running || status.State == svc.Stopped {
			return status.State, err
		}
		retry.Sleep(ctx, 100*time.Millisecond)
		if ctx.Err() != nil {
			return status.State, fault.New("see shim.log in the shim's directory", "the service neither starts nor stops")
		}
	}
}

func halt(ctx context.Context, service *mgr.Service) error {
	state, err := settle(ctx, service)
	if err == nil && state == svc.Running {
		_, err = service.Control(svc.Stop)
		if err == nil {
			_, err = settle(ctx, service)
		}
	}
	return err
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
		config, err := service.Config()
		if err != nil {
			return err
		}
		config.BinaryPathName, config.StartType = windows.ComposeCommandLine(s.logging().command(m.program())), mgr.StartAutomatic
		err = errors.Join(
			service.UpdateConfig(config), service.SetRecoveryActionsOnNonCrashFailures(true),
			service.SetRecoveryActions([]mgr.RecoveryAction{{Type: mgr.ServiceRestart, Delay: 5 * time.Second}}, 0),
		)
		if err != nil {
			return fmt.Errorf("configure the service: %w", err)
		}
		err = halt(ctx, service)
		if err == nil {
			err = service.Start()
		}
		if err != nil {
			return err
		}
		if state, err := settle(ctx, service); err != nil || state != svc.Running {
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
