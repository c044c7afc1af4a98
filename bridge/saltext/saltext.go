// Package saltext is the Python that a bridge gives its master, and its installer. It uses Salt's own extension points.
//
// One file in master.d adds two directories to module_dirs, and turns the modules on. A daemon reads that only at its
// start. The runners that add to Salt's own lie in the cache, and also in extension_modules, where a running daemon
// finds them at once. The modules that make the masters one lie beside the file, since a master that has the file and
// not them could run no job.
//
// The bridge calls Install each second, and `saltgate master` calls Setup and Remove. The package keeps no state.
package saltext

import (
	"bytes"
	"embed"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/saltgate/saltgate/bridge/internal/masterfs"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
)

//go:embed runners/*.py wheel/*.py fleet/_saltgate.py fleet/*/*.py fleet/netapi/rest_cherrypy/__init__.py
var modules embed.FS

const (
	manageRunner = "runners/manage.py"
	cacheRunner  = "runners/cache.py"
	wheelModule  = "wheel/saltgate.py"

	// mark is in every file of ours, of any release.
	mark = "Installed by `saltgate bridge"
)

// Master is where to install.
type Master struct {
	ConfigDir string
	*saltconf.Master
}

func (m Master) moduleDir() string { return filepath.Join(m.CacheDir, "saltgate", "modules") }

// removedFlag lies with the keys, as an operator may empty the cache.
func (m Master) removedFlag() string { return filepath.Join(m.PKIDir, "saltgate-removed") }

// IsRemoved reports whether an operator has run Remove.
func (m Master) IsRemoved() bool {
	_, err := os.Stat(m.removedFlag())
	return err == nil
}

// Install puts in place whatever is missing, unless an operator has run Remove.
func (m Master) Install(withManage bool) (err error) {
	if !m.IsRemoved() {
		err = m.turnOn(withManage)
	}
	// Remove runs in another process, so turnOn may just have put back what it took away.
	if m.IsRemoved() {
		return m.turnOff()
	}
	return err
}

func (m Master) turnOn(withManage bool) error {
	placeManage := m.removeModule
	if withManage {
		placeManage = m.installRunner
	}
	return errors.Join(placeManage(manageRunner), m.installRunner(cacheRunner), m.configure())
}

// Setup installs ahead of a master's first start, and undoes Remove. The bridge adds the runners.
func (m Master) Setup() error {
	return errors.Join(masterfs.Remove(m.removedFlag()), m.configure())
}

// Remove undoes Install, and keeps a bridge from doing it again. A running master just finds the runners gone. It
// keeps the other modules until its restart.
func (m Master) Remove() error {
	if err := masterfs.MkdirAll(m.PKIDir, 0o700); err != nil {
		return err
	}
	if err := masterfs.WriteFile(m.removedFlag(), nil, 0o644); err != nil {
		return err
	}
	return errors.Join(m.turnOff(), m.removeModule(wheelModule))
}

// turnOff writes nothing if nothing is left, as the bridge may be unable to write the configuration.
func (m Master) turnOff() error {
	if _, err := os.Lstat(m.dropIn()); !errors.Is(err, fs.ErrNotExist) {
		if err := masterfs.Remove(m.dropIn()); err != nil {
			return err
		}
	}
	return errors.Join(m.removeModule(manageRunner), m.removeModule(cacheRunner), m.removeUnusedModules())
}

// NeedsRestart reports whether the master's daemon has started before the file in master.d was written.
func (m Master) NeedsRestart() bool { return m.startedBefore(m.dropIn()) }

func (m Master) startedBefore(path string) bool {
	info, err := os.Stat(path)
	started := m.Started()
	return err == nil && !started.IsZero() && started.Before(info.ModTime())
}

// InstallWheel puts in place the module through which the bridge reaches the cache driver. Call it before each use.
func (m Master) InstallWheel() error { return writeModule(m.ExtensionDir, wheelModule) }

// installRunner leaves out a runner of which the user has a version, as ours would hide that.
func (m Master) installRunner(name string) error {
	if path := m.usersOwn(name); path != "" {
		refusal := fault.New("remove it to use Saltgate's", "%s is somebody else's, and is left alone", path)
		return errors.Join(refusal, m.removeModule(name))
	}
	return errors.Join(writeModule(m.moduleDir(), name), writeModule(m.ExtensionDir, name))
}

// usersOwn returns the path of the user's version of a module, or "".
func (m Master) usersOwn(name string) string {
	for _, path := range m.placesOf(name) {
		text, err := os.ReadFile(path)
		if err == nil && !bytes.Contains(text, []byte(mark)) {
			return path
		}
	}
	return ""
}

// placesOf returns where Salt looks for a module, other than among its own.
func (m Master) placesOf(name string) []string {
	places := []string{filepath.Join(m.ExtensionDir, name)}
	for _, dir := range m.Options.List("module_dirs") {
		places = append(places, filepath.Join(dir, name), filepath.Join(dir, "_"+name))
	}
	// Salt names some of these settings in the singular, like runner_dirs, and some not, like engines_dirs.
	kind, file, _ := strings.Cut(name, "/")
	for _, dir := range append(m.Options.List(kind+"_dirs"), m.Options.List(strings.TrimSuffix(kind, "s")+"_dirs")...) {
		places = append(places, filepath.Join(dir, file))
	}
	return places
}

func writeModule(dir, name string) error {
	text, err := modules.ReadFile(name)
	if err != nil {
		return err
	}
	return writeIfChanged(filepath.Join(dir, name), text)
}

func holds(path string, text []byte) bool {
	old, _ := masterfs.ReadFile(path) // one that cannot be read is written anew
	return bytes.Equal(old, text)
}

func writeIfChanged(path string, text []byte) error {
	if holds(path, text) {
		return nil
	}
	if err := masterfs.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return masterfs.WriteFile(path, text, 0o644)
}

func (m Master) removeModule(name string) (err error) {
	for _, dir := range []string{m.moduleDir(), m.ExtensionDir} {
		path := filepath.Join(dir, name)
		if text, _ := masterfs.ReadFile(path); bytes.Contains(text, []byte(mark)) {
			err = errors.Join(err, masterfs.Remove(path))
		}
	}
	return err
}
