// Package saltext is the Python that a bridge gives its master, and its installer. It uses Salt's own extension points.
//
// The runners lie in a directory that one file in master.d adds to module_dirs. A daemon reads that only at its start,
// so they also lie in extension_modules, where it finds them at once, and from where saltutil.sync_all removes them.
//
// The bridge calls Install each second, and `saltgate master` calls Setup and Remove. The package keeps no state.
package saltext

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/saltgate/saltgate/bridge/internal/masterfs"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
)

//go:embed runners/*.py wheel/*.py
var modules embed.FS

const (
	manageRunner = "runners/manage.py"
	cacheRunner  = "runners/cache.py"
	wheelModule  = "wheel/saltgate.py"

	dropInName = "master.d/zz-saltgate.conf"
	// mark is in every file of ours, of any release.
	mark = "Installed by `saltgate bridge"
)

// Master is where to install.
type Master struct {
	ConfigDir string
	*saltconf.Master
}

func (m Master) moduleDir() string { return filepath.Join(m.CacheDir, "saltgate", "modules") }

func (m Master) dropIn() string { return filepath.Join(m.ConfigDir, dropInName) }

// removedFlag lies with the keys, as an operator may empty the cache.
func (m Master) removedFlag() string { return filepath.Join(m.PKIDir, "saltgate-removed") }

// Install puts in place whatever is missing, unless an operator has run Remove.
func (m Master) Install(withManage bool) error {
	if _, err := os.Stat(m.removedFlag()); err == nil {
		return nil
	}
	placeManage := m.removeModule
	if withManage {
		placeManage = m.installRunner
	}
	return errors.Join(placeManage(manageRunner), m.installRunner(cacheRunner), m.writeDropIn())
}

// Setup installs ahead of a master's first start, and undoes Remove. The bridge adds the modules.
func (m Master) Setup() error {
	return errors.Join(masterfs.Remove(m.removedFlag()), m.writeDropIn())
}

// Remove undoes Install, and keeps a bridge from doing it again. A running master just finds the modules gone.
func (m Master) Remove() error {
	if err := masterfs.MkdirAll(m.PKIDir, 0o700); err != nil {
		return err
	}
	if err := masterfs.WriteFile(m.removedFlag(), nil, 0o644); err != nil {
		return err
	}
	return errors.Join(masterfs.Remove(m.dropIn()), m.removeModule(manageRunner), m.removeModule(cacheRunner), m.removeModule(wheelModule))
}

// NeedsRestart reports whether the master's daemon has started before the file in master.d was written.
func (m Master) NeedsRestart() bool {
	info, err := os.Stat(m.dropIn())
	started := m.Started()
	return err == nil && !started.IsZero() && started.Before(info.ModTime())
}

// InstallWheel puts in place the module through which the bridge reaches the cache driver. Call it before each use.
func (m Master) InstallWheel() error { return writeModule(m.ExtensionDir, wheelModule) }

// installRunner leaves out a runner of which the user has a version, as ours would hide that.
func (m Master) installRunner(name string) error {
	for _, path := range m.placesOf(name) {
		if text, err := os.ReadFile(path); err == nil && !bytes.Contains(text, []byte(mark)) {
			refusal := fault.New("remove it to use Saltgate's", "%s is somebody else's, and is left alone", path)
			return errors.Join(refusal, m.removeModule(name))
		}
	}
	return errors.Join(writeModule(m.moduleDir(), name), writeModule(m.ExtensionDir, name))
}

// placesOf returns where Salt looks for a runner, other than among its own.
func (m Master) placesOf(name string) []string {
	places := []string{filepath.Join(m.ExtensionDir, name)}
	for _, dir := range m.Options.List("module_dirs") {
		places = append(places, filepath.Join(dir, name), filepath.Join(dir, "_"+name))
	}
	for _, dir := range m.Options.List("runner_dirs") {
		places = append(places, filepath.Join(dir, filepath.Base(name)))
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

func writeIfChanged(path string, text []byte) error {
	if old, _ := masterfs.ReadFile(path); bytes.Equal(old, text) {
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

// writeDropIn carries the main file's module_dirs, which a list in master.d replaces. Salt merges those of master.d itself.
func (m Master) writeDropIn() error {
	main, err := saltconf.ReadFile(filepath.Join(m.ConfigDir, "master"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	text := "# " + mark + "`, which overwrites any change. `saltgate master remove` undoes it.\n" +
		"# The bridge copies module_dirs here from the main file, as this list replaces that.\nmodule_dirs:\n"
	for _, dir := range append(main.List("module_dirs"), m.moduleDir()) {
		text += fmt.Sprintf("  - %+q\n", dir)
	}
	if err := writeIfChanged(m.dropIn(), []byte(text)); err != nil {
		return fault.WithHint(err, "run `saltgate master setup` where the master's configuration can be written")
	}
	return nil
}

// CheckLoaded reports why a master that started now would not look in the directory of the modules.
func (m Master) CheckLoaded() error {
	if _, err := os.Stat(m.dropIn()); err != nil {
		return nil //nolint:nilerr // Install has said why, or an operator has removed it
	}
	now, err := saltconf.Load(m.ConfigDir, "master")
	if err != nil || slices.Contains(now.List("module_dirs"), m.moduleDir()) {
		return err
	}
	return fault.New(
		"add "+m.moduleDir()+" to the master's module_dirs",
		"the master does not read %s, or a later file replaces its list",
		m.dropIn(),
	)
}
