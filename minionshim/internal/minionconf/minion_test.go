package minionconf

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab/salts"
	"github.com/saltgate/saltgate/internal/base/fault"
)

const (
	rooted = "root_dir: $DIR\n"
	key    = "-----BEGIN PUBLIC KEY-----\nAAAA\nBBBB\n-----END PUBLIC KEY-----\n"
	// From salt.utils.crypt.pem_finger.
	finger = "b1:d9:41:c7:78:ca:2b:8a:bf:df:5c:da:73:9b:bc:87:37:f2:ad:4e:94:31:e4:d5:9b:1f:a2:50:cb:1b:5f:5a"
)

var web = Shim{ID: "web", Listen: netip.MustParseAddrPort("127.0.0.1:4606"), Key: []byte(key)}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type files map[string]string

// write lays the files out in dir, which $DIR stands for in them.
func (f files) write(t *testing.T, dir string) {
	for name, text := range f {
		path := filepath.Join(dir, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		check(t, os.WriteFile(path, []byte(strings.ReplaceAll(text, "$DIR", dir)), 0o600))
	}
}

func (f files) home(t *testing.T) *Home {
	h := &Home{Dir: t.TempDir(), Python: salts.Need(t)[0].Python()}
	f.write(t, h.Dir)
	return h
}

func join(t *testing.T, h *Home, s Shim) DropIn {
	t.Helper()
	d, err := h.PlanDropIn(t.Context(), s)
	check(t, err)
	_, err = d.Write()
	check(t, err)
	return d
}

func wantRefusal(t *testing.T, err error, want string) {
	t.Helper()
	if fault.Hint(err) == "" || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q and a hint", err, want)
	}
}

func TestTheIDIsTheOneThatSaltResolves(t *testing.T) {
	t.Setenv("MINION_NAME", "from-sdb")
	for _, c := range []struct{ config, cached, want string }{
		{rooted + "id: 12:30", "", "750"},
		{`{"id": "web1", "log_file": "\/tmp\/log"}`, "", "web1"},
		{rooted + "id: web1\nhosts: [http://a.example.com/x]", "", "web1"},
		{"%YAML 1.2\n---\nid: web1", "", "web1"},
		{rooted + "id: sdb://osenv/MINION_NAME\nosenv: {driver: env}", "", "from-sdb"},
		{rooted, "\ufeffweb\r\nrest\n", "web"},
		{rooted + "id: a\nappend_domain: example.com", "b", "a.example.com"},
	} {
		m, err := files{"minion": c.config, "etc/salt/minion_id": c.cached}.home(t).Load(t.Context())
		if err != nil || m.ID() != c.want {
			t.Errorf("%+v gave %q, %v", c, m.ID(), err)
		}
	}
}

func TestAnAnswerCountsThoughAChildOfPythonLingers(t *testing.T) {
	h := files{
		"minion":           rooted + "id: web",
		"sitecustomize.py": "import subprocess; subprocess.Popen(['sh', '-c', 'while echo >&2; do sleep 0.1; done'], stdin=subprocess.DEVNULL)",
	}.home(t)
	t.Setenv("PYTHONPATH", h.Dir)
	if m, err := h.Load(t.Context()); err != nil || m.ID() != "web" {
		t.Errorf("got %q, %v", m.ID(), err)
	}
}

func TestEverySaltIsAskedAlike(t *testing.T) {
	for _, s := range salts.Need(t) {
		h := files{
			"minion":            rooted + "master: [a, b]\nid: old",
			"minion.d/99.conf":  "transport: tcp",
			"minion.d/zzz.conf": "master_port: 4606",
		}.home(
			t,
		)
		h.Python = s.Python()
		shim := web
		shim.ID = "007: é\"#"
		d, err := h.PlanDropIn(t.Context(), shim)
		check(t, err)
		if _, err := os.Stat(d.Path); err == nil {
			t.Fatalf("%s: planning wrote %s", s.Version, d.Path)
		}
		_, err = d.Write()
		check(t, err)
		m, err := h.Load(t.Context())
		check(t, err)
		for key, want := range map[string]string{
			"id": shim.ID, "master": "127.0.0.1", "publish_port": "4605", "transport": "zeromq", "master_finger": finger,
		} {
			if got := m.Settings[key].Text; got != want || d.After.Settings[key].Text != want {
				t.Errorf("%s: %s is %q, and was planned as %q; want %q", s.Version, key, got, d.After.Settings[key].Text, want)
			}
		}
	}
}

// Uyuni's venv-salt-minion is a Salt that was built with other paths.
func TestPathsAreThoseOfSaltsBuild(t *testing.T) {
	s := salts.Need(t)[0]
	source, err := s.Source()
	check(t, err)
	build := t.TempDir()
	files{
		"salt/_syspaths.py": "ROOT_DIR = '/'\nCONFIG_DIR = '/etc/venv-salt-minion'\nCACHE_DIR = '/var/cache/venv-salt-minion'\n",
	}.write(
		t,
		build,
	)
	entries, err := os.ReadDir(source)
	check(t, err)
	for _, entry := range entries {
		_ = os.Symlink(filepath.Join(source, entry.Name()), filepath.Join(build, "salt", entry.Name())) // but for its own _syspaths.py
	}
	t.Setenv("PYTHONPATH", build)
	m, err := files{"minion": "id: web"}.home(t).Load(t.Context())
	if err != nil || m.PKIDir() != "/etc/venv-salt-minion/pki/minion" || m.CacheDir() != "/var/cache/venv-salt-minion/minion" {
		t.Errorf("got %s and %s, %v", m.PKIDir(), m.CacheDir(), err)
	}
}

func TestADropInThatWouldNotHoldIsRefused(t *testing.T) {
	t.Parallel()
	for want, f := range map[string]files{
		"zzz.conf is read after":      {"minion": rooted, "minion.d/zzz.conf": "master: salt"},
		"would override its `id`":     {"minion": rooted + "include: extra", "extra": "id: other"},
		"minion sets default_include": {"minion": rooted + "default_include: other/*"},
		"a.conf, line 2":              {"minion": rooted, "minion.d/a.conf": "a: 1\npassword: hunter2: x\n"},
	} {
		_, err := f.home(t).PlanDropIn(t.Context(), web)
		wantRefusal(t, err, want)
		if strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("%v shows the file", err)
		}
	}
	join(t, files{"minion": rooted + "default_include: other/*\ninclude: minion.d/" + DropInName}.home(t), web)
}

func TestProxiesShareADirectoryButNoShimOrKeys(t *testing.T) {
	t.Parallel()
	a := files{"proxy": rooted, "proxy.d/zzz.conf": "master: salt", "proxy.d/a/own.conf": "master: salt", "minion": "{ not read"}.home(t)
	a.Proxy = "a"
	b := &Home{Dir: a.Dir, Python: a.Python, Proxy: "b"}
	shims := map[*Home]Shim{a: web, b: {Listen: web.Listen, Key: []byte("-\nother\n-")}}
	for h, s := range shims {
		join(t, h, s)
	}
	for h, s := range shims {
		check(t, h.Check(t.Context(), s))
		if m := h.Last(); m.ID() != h.Proxy || m.PKIDir() != filepath.Join(h.Dir, "etc/salt/pki/proxy", h.Proxy) {
			t.Errorf("%s is %q, with its keys in %s", h.Proxy, m.ID(), m.PKIDir())
		}
	}
	wantRefusal(t, a.Check(t.Context(), shims[b]), "master_finger")

	unread := files{"proxy": rooted + "append_minionid_config_dirs: [cachedir]"}.home(t)
	unread.Proxy = "a"
	_, err := unread.PlanDropIn(t.Context(), web)
	wantRefusal(t, err, "sets append_minionid_config_dirs")
}

func TestCheckNamesWhatLeadsTheMinionAstray(t *testing.T) {
	t.Parallel()
	h := files{"minion": rooted + "include: extra"}.home(t)
	wantRefusal(t, h.Check(t.Context(), web), "is missing, changed or not read")
	join(t, h, web)
	for _, c := range []struct{ file, text, want string }{
		{"minion.d/a.conf", "master: [a, b]\nssl:", ""},
		{"minion.d/zzz.conf", "master_port: 4506", `zzz.conf sets master_port to "4506"`},
		{"minion.d/zzz.conf", "source_address: 192.0.2.1", "sets source_address"},
		{"minion.d/a.conf", "ssl: {keyfile: a, certfile: b}", "a.conf sets ssl"},
		{"extra", "id: other", `extra sets id to "other"`},
	} {
		files{c.file: c.text}.write(t, h.Dir)
		if err := h.Check(t.Context(), web); c.want == "" {
			check(t, err)
		} else {
			wantRefusal(t, err, c.want)
		}
		check(t, os.Remove(filepath.Join(h.Dir, c.file)))
	}
}

func TestTheDropInFollowsTheKindOfMinion(t *testing.T) {
	t.Parallel()
	h, syndic := files{"minion": rooted + "ssl: {keyfile: a, certfile: b}\ntransport: detect"}.home(t), web
	syndic.Syndic = true
	for range 2 { // joining again reads the first drop-in
		text := string(join(t, h, syndic).Text)
		for _, want := range []string{"ssl: False", "transport: zeromq", "syndic_master_port: 4606", `syndic_finger: "` + finger} {
			if !strings.Contains(text, "\n"+want) {
				t.Errorf("%q is not in\n%s", want, text)
			}
		}
	}
}

func TestTheMasterGrainLeavesOtherGrainsAlone(t *testing.T) {
	for before, wantErr := range map[string]bool{"# mine\nrole: web\n": false, "role: web\r\n": false, `{"role": "web"}`: true} {
		h := &Home{Dir: t.TempDir()}
		files{"grains": before}.write(t, h.Dir)
		err := h.SetMasterGrain("salt.example.com")
		text, _ := os.ReadFile(filepath.Join(h.Dir, "grains"))
		if (err != nil) != wantErr || strings.Contains(string(text), "salt.example.com") == wantErr {
			t.Errorf("%q became %q, %v", before, text, err)
		}
		check(t, h.SetMasterGrain(""))
		if text, _ := os.ReadFile(filepath.Join(h.Dir, "grains")); string(text) != before {
			t.Errorf("%q ended as %q", before, text)
		}
	}
}
