package saltext

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
)

const dropInName = "zz-saltgate.conf"

// configDir is absolute, as the master may run in another directory.
func (m Master) configDir() string {
	dir, _ := filepath.Abs(m.ConfigDir) // its configuration has been read from there
	return dir
}

func (m Master) dropIn() string { return filepath.Join(m.configDir(), "master.d", dropInName) }

// setting is one line of the file.
type setting struct{ key, value string }

// settingsFor turns on each module that takes the place of nothing of the user's.
func settingsFor(user saltconf.Options) (settings []setting) {
	isStock := func(key, stock string) bool { return user.Text(key) == "" || user.Text(key) == stock }
	if isStock("master_job_cache", "local_cache") && user.Bool("job_cache", true) && user.Text("ext_job_cache") == "" {
		settings = append(settings, setting{"master_job_cache", "saltgate"})
	}
	if isStock("eauth_tokens", "localfs") && user.Text("eauth_tokens.cache_driver") == "" {
		settings = append(settings, setting{"eauth_tokens", "saltgate"}, setting{"eauth_tokens.cache_driver", "saltgate"})
	}
	if returners := user.List("event_return"); len(returners) > 0 {
		settings = append(settings, setting{"event_return", "saltgate_events"}, setting{"saltgate.event_return", yamlList(returners)})
	}
	if user.Bool("presence_events", false) { // the master's own would leave out every shim
		settings = append(settings, setting{"presence_events", "False"}, setting{"saltgate.presence_events", "True"})
	}
	return settings
}

func yamlList(items []string) string {
	var quoted []string
	for _, item := range items {
		quoted = append(quoted, fmt.Sprintf("%+q", item))
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// configure writes the modules first, so that no master finds a setting without its module.
func (m Master) configure() error {
	err := m.installFleetModules()
	var hasChanged bool
	if err == nil {
		hasChanged, err = m.writeDropIn()
	}
	if err == nil && hasChanged { // again, as only the file that is in place shows whether the master takes its module_dirs
		_, err = m.writeDropIn()
	}
	return fault.WithHint(err, "run `saltgate master setup` where the master's configuration can be written")
}

// writeDropIn carries the main file's module_dirs, which a list in master.d replaces. Salt merges those of master.d itself.
func (m Master) writeDropIn() (hasChanged bool, err error) {
	main, err := saltconf.ReadFile(filepath.Join(m.ConfigDir, "master"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	user, err := saltconf.LoadWithout(m.ConfigDir, "master", dropInName)
	if err != nil {
		return false, err
	}
	text := "# " + mark + "`, which overwrites any change. `saltgate master remove` undoes it.\n" +
		"# The bridge copies module_dirs and event_return here from your own files, as this one replaces them.\n" +
		"module_dirs: " + yamlList(append(main.List("module_dirs"), m.moduleDir(), m.FleetDir())) + "\n"
	now, err := saltconf.Load(m.ConfigDir, "master")
	if err == nil && slices.Contains(now.List("module_dirs"), m.FleetDir()) {
		for _, s := range settingsFor(user) {
			text += s.key + ": " + s.value + "\n"
		}
	}
	if holds(m.dropIn(), []byte(text)) {
		return false, nil
	}
	return true, writeIfChanged(m.dropIn(), []byte(text))
}

// CheckLoaded reports why a master that started now would not use the modules.
func (m Master) CheckLoaded() error {
	if _, err := os.Stat(m.dropIn()); err != nil {
		return nil //nolint:nilerr // Install has said why, or an operator has removed it
	}
	now, err := saltconf.Load(m.ConfigDir, "master")
	if err != nil {
		return err
	}
	for _, dir := range []string{m.moduleDir(), m.FleetDir()} {
		if !slices.Contains(now.List("module_dirs"), dir) {
			hint := "add " + dir + " to the master's module_dirs"
			return fault.New(hint, "the master does not read %s, or a later file replaces its list", m.dropIn())
		}
	}
	for _, s := range settingsFor(now) { // ours are in force, so any that is still called for has been overridden
		isOurs := s.key == "event_return" && now.Text(s.key) == s.value
		if !isOurs && now.Has(s.key) && filepath.Base(now.File(s.key)) != dropInName {
			return fault.New("move it to a file that Salt reads before "+dropInName, "%s in %s overrides Saltgate's", s.key, now.File(s.key))
		}
	}
	return nil
}
