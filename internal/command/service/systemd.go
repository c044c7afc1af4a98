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
	packagedProgram = "/usr/bin/" + name
	packagedConfig  = "/etc/saltgate/shim.yaml"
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

func (d systemd) program() string { return d.path("/usr/local/bin/" + name) }
func (d systemd) record() string  { return d.path("/etc/saltgate/" + recordFile) }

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
	program := d.program()
	if d.packaged() {
		program = packagedProgram
	}
	isDropIn := d.packaged() && !s.isSecond
	if isDropIn {
		s.Config = cmp.Or(s.Config, packagedConfig)
	}
	condition := "ConditionPathExists=" + plain(filepath.Join(s.Dir, "shim.json"))
	start := "ExecStart=" + strings.ReplaceAll(words("", s.command(program)), "$", "$$")
	writes := "ReadWritePaths=" + words("-", append([]string{s.Dir}, s.Writes...))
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

func (d systemd) Install(ctx context.Context, s Shim) (err error) {
	switch {
	case !exists(d.path("/run/systemd/system")):
		return fault.New("have its init system run `saltgate-shim run` as root, and again after a failure", "this host does not run systemd")
	case d.packaged():
		err = write(d.dropIn(), d.Describe(s))
		if old, _ := os.ReadFile(d.unit()); err == nil && bytes.HasPrefix(old, []byte(unitMark)) { // these would hide the package's
			err = errors.Join(remove(d.unit()), remove(d.program()))
		}
	default:
		err = place(s.Program, d.program())
		if err == nil {
			err = write(d.unit(), d.Describe(s))
		}
		if err == nil {
			err = remove(d.dropIn())
		}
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
