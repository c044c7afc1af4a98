package service

import (
	"context"
	"errors"
	"io/fs"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
)

const recordFile = "shim-service.json"

// Record is what the service was installed with, for an upgrade that does not say it again.
type Record struct {
	statedir.Format
	Dir    string `json:"dir"`
	Config string `json:"config,omitempty"`
}

// Service is the one service that a host's shim can have.
type Service struct{ manager }

// Installed returns the zero Record if there is none that this user can see.
func (v Service) Installed() (Record, error) {
	r, err := statedir.ReadJSON[Record](v.record())
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return r, nil
	}
	return r, err
}

// Keeping returns s with the --config of the installed service, unless s has one or is a second shim.
func (r Record) Keeping(s Shim) Shim {
	s.isSecond = r.Dir != "" && r.Dir != s.Dir
	if s.Config == "" && !s.isSecond {
		s.Config = r.Config
	}
	return s
}

// Check reports why the shim in dir cannot be given the service, which is never taken away from another.
func (v Service) Check(dir string) error {
	was, err := v.Installed()
	if err != nil {
		return err
	}
	if was.Dir != "" && was.Dir != dir {
		return fault.New("run `service uninstall` first; for a second shim, make a service of another name from what --dry-run prints",
			"the service runs the shim of %s", was.Dir)
	}
	return v.check()
}

// Remove is Uninstall that leaves no program either, and takes a service that was only begun.
func (v Service) Remove(ctx context.Context) error {
	if err := v.Uninstall(ctx); err != nil && !errors.Is(err, errNotInstalled) {
		return err
	}
	return v.removeProgram()
}

// Install starts the service, now and at boot.
func (v Service) Install(ctx context.Context, s Shim) error {
	err := v.Check(s.Dir)
	if err != nil {
		return err
	}
	err = makeParent(v.record())
	if err == nil {
		err = statedir.WriteJSON(v.record(), Record{statedir.Current, s.Dir, s.Config})
	}
	if err != nil {
		return fault.WithHint(err, adminHint)
	}
	return v.manager.Install(ctx, s)
}

// Uninstall also forgets a service that went with its package.
func (v Service) Uninstall(ctx context.Context) error {
	err := v.manager.Uninstall(ctx)
	if err == nil || errors.Is(err, errNotInstalled) {
		if err := remove(v.record()); err != nil {
			return err
		}
	}
	return err
}
