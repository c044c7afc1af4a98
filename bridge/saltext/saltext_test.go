package saltext

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/internal/salt/saltconf"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newMaster(t *testing.T, config string) Master {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "master"), []byte("root_dir: "+dir+"\n"+config), 0o600))
	conf, err := saltconf.LoadMaster(dir)
	check(t, err)
	return Master{ConfigDir: dir, Master: &conf}
}

func (m Master) has(name string) bool {
	_, err := os.Stat(filepath.Join(m.ExtensionDir, name))
	return err == nil
}

func TestTheUsersModuleDirsStay(t *testing.T) {
	m := newMaster(t, "module_dirs: ['/srv/my: modules']\n")
	check(t, m.Install(true))
	options, err := saltconf.Load(m.ConfigDir, "master")
	check(t, err)
	if got := options.List("module_dirs"); !slices.Equal(got, []string{"/srv/my: modules", m.moduleDir()}) {
		t.Errorf("module_dirs is %q", got)
	}
}

func TestTheUsersRunnerIsLeftAlone(t *testing.T) {
	m := newMaster(t, "")
	own := filepath.Join(m.ExtensionDir, manageRunner)
	check(t, writeIfChanged(own, []byte("mine")))
	err := m.Install(true)
	if err == nil || !strings.Contains(err.Error(), own) {
		t.Errorf("Install said %v", err)
	}
	check(t, m.Remove())
	if text, _ := os.ReadFile(own); string(text) != "mine" {
		t.Errorf("it now holds %.40q", text)
	}
}

func TestWhatIsTurnedOffStaysAway(t *testing.T) {
	m := newMaster(t, "")
	want := func(when string, manage, cache bool) {
		t.Helper()
		if m.has(manageRunner) != manage || m.has(cacheRunner) != cache {
			t.Errorf("%s: manage is there: %v, and cache: %v", when, m.has(manageRunner), m.has(cacheRunner))
		}
	}
	check(t, m.Install(true))
	want("by default", true, true)
	check(t, m.Install(false))
	want("with --manage-runner=false", false, true)
	check(t, m.Remove())
	check(t, m.Install(true))
	want("after remove", false, false)
	check(t, m.Setup())
	check(t, m.Install(true))
	want("after setup", true, true)
}
