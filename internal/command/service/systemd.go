//go:build !windows

package service

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// packagedUnit is also what the packages install.
//
//go:embed saltgate-shim.service
var packagedUnit string

const (
	packagedConfig = "/etc/saltgate/shim.yaml"
	// unitMark starts the units that are not a person's. The state saltgate.adopt has it too.
	unitMark = "# Saltgate wrote this, and `saltgate-shim service install` replaces it.\n"
)

// systemd manages the system whose files lie under root.
type systemd struct{ root string }

func (d systemd) path(path string) string { return filepath.Join(d.root, path) }
func (d systemd) unit() string            { return d.path("/etc/systemd/system/" + name + ".service") }
func (d systemd) packaged() bool {
	return exists(d.path("/usr/lib/systemd/system/" + name + ".service"))
}

// dropIn adds to the package's unit, which then still changes with the package.
func (d systemd) dropIn() string { return filepath.Join(d.unit()+".d", "10-install.conf") }

// program has a directory of its own, as the unit may write there. A package's file could not come back after a bad upgrade.
func (d systemd) program() string { return d.path("/opt/saltgate/bin/" + name) }

// link puts that program on PATH, where no package has.
func (d systemd) link() string   { return d.path("/usr/local/bin/" + name) }
func (d systemd) record() string { return d.path("/etc/saltgate/" + recordFile) }

func (d systemd) check() error {
	if !exists(d.path("/run/systemd/system")) {
		return fault.New("run `saltgate-shim join`, and have the init system run `saltgate-shim run` as root, again after each failure",
			"this host does not run systemd")
	}
	return checkRoot(d.root)
}

func (d systemd) removeProgram() error {
	if d.packaged() {
		return nil
	}
	return errors.Join(remove(d.link()), remove(d.program()))
}

// plain keeps systemd from reading specifiers into text.
func plain(text string) string { return strings.ReplaceAll(text, "%", "%%") }

func words(mark string, all []string) string {
	var quoted []string
	for _, word := range all {
		quoted = append(quoted, strconv.Quote(mark+plain(word)))
	}
	return strings.Join(quoted, " ")
}

func (d systemd) Describe(s Shim) string {
	isDropIn := d.packaged() && !s.isSecond
	if isDropIn {
		s.Config = cmp.Or(s.Config, packagedConfig)
	}
	condition := "ConditionPathExists=" + plain(filepath.Join(s.Dir, "shim.json"))
	start := "ExecStart=" + strings.ReplaceAll(words("", s.command(d.program())), "$", "$$")
	writes := "ReadWritePaths=" + words("-", append([]string{s.Dir, filepath.Dir(d.program())}, s.Writes...))
	text := strings.Join([]string{"[Unit]", "ConditionPathExists=", condition, "", "[Service]", "ExecStart=", start, writes, ""}, "\n")
	if !isDropIn {
		text = packagedUnit
		for _, line := range []string{condition, start, writes} {
			key, _, _ := strings.Cut(line, "=")
			text = regexp.MustCompile("(?m)^"+key+"=.*").ReplaceAllLiteralString(text, line)
		}
	}
	return unitMark + text
}

func (d systemd) writeDropIn(s Shim) error {
	if err := write(d.dropIn(), d.Describe(s)); err != nil {
		return err
	}
	if old, _ := os.ReadFile(d.unit()); bytes.HasPrefix(old, []byte(unitMark)) { // these would hide the package's
		return errors.Join(remove(d.unit()), remove(d.link()))
	}
	return nil
}

func (d systemd) writeUnit(s Shim) error {
	if err := write(d.unit(), d.Describe(s)); err != nil {
		return err
	}
	return cmp.Or(remove(d.dropIn()), makeParent(d.link()), remove(d.link()), os.Symlink(d.program(), d.link()))
}

func (d systemd) Install(ctx context.Context, s Shim) error {
	err := place(s.Program, d.program())
	switch {
	case err != nil:
	case d.packaged():
		err = d.writeDropIn(s)
	default:
		err = d.writeUnit(s)
	}
	for _, args := range [][]string{{"daemon-reload"}, {"reenable", name}, {"restart", name}} {
		if err == nil {
			err = execute(ctx, append([]string{"systemctl"}, args...)...)
		}
	}
	return err
}

func (d systemd) Uninstall(ctx context.Context) error {
	if !d.packaged() && !exists(d.unit()) {
		return errNotInstalled
	}
	if err := execute(ctx, "systemctl", "disable", "--now", name); err != nil {
		return err
	}
	return cmp.Or(remove(d.unit()), remove(d.dropIn()), execute(ctx, "systemctl", "daemon-reload"))
}
