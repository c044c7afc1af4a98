package saltext

import (
	"errors"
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
	if got := options.List("module_dirs"); !slices.Equal(got, []string{"/srv/my: modules", m.moduleDir(), m.FleetDir()}) {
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

func TestARemovalOutlastsAnInstallThatWasUnderWay(t *testing.T) {
	m := newMaster(t, "")
	check(t, m.Install(true))
	check(t, m.Remove())
	// An Install that had looked for the removal just before it came goes on with these.
	check(t, m.installRunner(cacheRunner))
	check(t, m.configure())

	check(t, m.Install(true))
	if jobCache := m.loaded(t).Text("master_job_cache"); jobCache != "" || m.has(cacheRunner) {
		t.Errorf("the job cache is %q, and the runner is there: %v", jobCache, m.has(cacheRunner))
	}
}

func (m Master) loaded(t *testing.T) saltconf.Options {
	options, err := saltconf.Load(m.ConfigDir, "master")
	check(t, err)
	return options
}

func (m Master) write(t *testing.T, name, text string) {
	check(t, writeIfChanged(filepath.Join(m.ConfigDir, name), []byte(text)))
}

func TestTheUsersStoresAreLeftAloneAlsoAfterAnEdit(t *testing.T) {
	m := newMaster(t, "")
	for _, c := range []struct{ config, key, want string }{
		{"", "master_job_cache", "saltgate"},
		{"", "eauth_tokens.cache_driver", "saltgate"},
		{"master_job_cache: local_cache", "master_job_cache", "saltgate"},
		{"master_job_cache: pgjsonb", "master_job_cache", "pgjsonb"},
		{"ext_job_cache: redis", "master_job_cache", ""},
		{"job_cache: False", "master_job_cache", ""},
		{"eauth_tokens: rediscluster", "eauth_tokens", "rediscluster"},
		{"eauth_tokens.cache_driver: redis", "eauth_tokens.cache_driver", "redis"},
		{"event_return: [mysql, syslog]", "event_return", "saltgate_events"},
		{"", "event_return", ""},
	} {
		m.write(t, "master.d/own.conf", c.config+"\n")
		check(t, errors.Join(m.Install(true), m.CheckLoaded()))
		if got := m.loaded(t).Text(c.key); got != c.want {
			t.Errorf("with %q, %s is %q", c.config, c.key, got)
		}
		if got := m.loaded(t).List("saltgate.event_return"); c.want == "saltgate_events" && !slices.Equal(got, []string{"mysql", "syslog"}) {
			t.Errorf("the user's event returners are %q", got)
		}
	}
}

func TestNoSettingNamesAModuleThatTheMasterWouldNotFind(t *testing.T) {
	m := newMaster(t, "include: last.conf\n")
	check(t, m.Install(true))
	m.write(t, "last.conf", "module_dirs: [/srv/modules]\n")
	check(t, m.Install(true))
	if got := m.loaded(t).Text("master_job_cache"); got != "" || m.CheckLoaded() == nil {
		t.Errorf("master_job_cache is %q, and the notice %v", got, m.CheckLoaded())
	}
}

func TestALaterEventReturnIsReported(t *testing.T) {
	m := newMaster(t, "")
	m.write(t, "master.d/zzz.conf", "event_return: mysql\n")
	check(t, m.Install(true))
	if err := m.CheckLoaded(); err == nil || !strings.Contains(err.Error(), "zzz.conf") {
		t.Errorf("the notice is %v", err)
	}
}

func TestTheUsersReactorEngineIsLeftAlone(t *testing.T) {
	m := newMaster(t, "")
	ours := filepath.Join(m.FleetDir(), "engines", "reactor.py")
	check(t, m.Install(true))
	_, before := os.Stat(ours)
	check(t, writeIfChanged(filepath.Join(m.ExtensionDir, "engines", "reactor.py"), []byte("mine")))
	check(t, m.Install(true))
	if _, after := os.Stat(ours); before != nil || after == nil {
		t.Errorf("ours is missing at first: %v, and then: %v", before, after)
	}
}
