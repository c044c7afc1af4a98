// Package service is the system's service manager: systemd, launchd or Windows's own.
package service

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
)

const (
	name = "saltgate-shim"
	// patience bounds each step of a service manager.
	patience = 2 * time.Minute

	adminHint = "run this as root, or as an administrator"
)

var errNotInstalled = fault.New("there is nothing to do", "the service is not installed")

// Shim is the service of a shim that has joined. Its paths are absolute.
type Shim struct {
	Program  string   // the one that is running, of which the service gets a copy
	Dir      string   // its --dir
	Writes   []string // the minion's directories
	Config   string   // its --config, if any
	flags    []string // more of `run`
	isSecond bool     // the service runs another, so a person makes one from the description
}

// manager installs the shim's service.
type manager interface {
	// record is where a Record is kept.
	record() string
	// program is the service's own copy, which an upgrade replaces.
	program() string
	// check reports why nothing could be installed.
	check() error
	// removeProgram removes that copy, unless it is a package's.
	removeProgram() error
	// Describe returns what Install would set up.
	Describe(Shim) string
	// Install starts the service, now and at boot. One that runs is restarted.
	Install(context.Context, Shim) error
	// Uninstall stops and removes the service, and leaves the shim's directory.
	Uninstall(context.Context) error
}

func (s Shim) command(program string) []string {
	words := append([]string{program, "run", "--dir", s.Dir}, s.flags...)
	if s.Config != "" {
		words = append(words, "--config", s.Config)
	}
	return words
}

// logging is for a manager that keeps no log, or no bounded one.
func (s Shim) logging() Shim {
	s.flags = []string{"--log-file", filepath.Join(s.Dir, "shim.log")}
	return s
}

// place copies the program to where only administrators can replace it.
func place(from, to string) error {
	program, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	if old, _ := os.ReadFile(to); bytes.Equal(old, program) {
		return nil
	}
	err = cmp.Or(makeParent(to), statedir.Write(to+".new", program, 0o755))
	if err == nil {
		err = statedir.ReplaceProgram(to+".new", to)
	}
	return fault.WithHint(err, adminHint)
}

func makeParent(path string) error {
	return os.MkdirAll(filepath.Dir(path), 0o755) //nolint:gosec // it holds no secret
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return fault.WithHint(err, adminHint)
	}
	return nil
}
