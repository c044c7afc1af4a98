package saltconf

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/internal/base/fault"
)

type files map[string]string

// write lays the files out in a new directory, which $DIR stands for in them.
func (f files) write(t *testing.T) string {
	dir := t.TempDir()
	for name, text := range f {
		path := filepath.Join(dir, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		check(t, os.WriteFile(path, []byte(strings.ReplaceAll(text, "$DIR", dir)), 0o600))
	}
	return dir
}

func TestTheFileThatSaltReadsLastWins(t *testing.T) {
	const no, yes = "k: lose\n", "k: win\n"
	for name, f := range map[string]files{
		"the main file alone":          {"master": yes, "master.d/a.conf": "# nothing\n", "master.d/b.conf": "---\n"},
		"master.d with no main file":   {"master.d/a.conf": yes},
		"master.d in order":            {"master": no, "master.d/10.conf": no, "master.d/9.conf": yes},
		"not hidden files or backups":  {"master": yes, "master.d/.z.conf": no, "master.d/z.conf.bak": no, "minion.d/z.conf": no},
		"include after master.d":       {"master": "include: extra\n" + no, "master.d/z.conf": no, "extra": yes},
		"a list of includes in order":  {"master": "include: [b, absent, $DIR/a]", "a": yes, "b": no},
		"an include's own include":     {"master.d/a.conf": "include: sub/*\n" + no, "master.d/sub/x": yes, "sub/x": no},
		"a negated bracket":            {"master": "include: 'x[!b]'", "xa": yes, "xb": no},
		"another default_include":      {"master": "default_include: other/*", "other/a": yes, "master.d/z.conf": no},
		"no default_include":           {"master": "default_include: ''\n" + yes, "master.d/z.conf": no},
		"a damaged schedule":           {"master": yes, "master.d/_schedule.conf": "{"},
		"a BOM and CRLF":               {"master": "\ufeffk: win\r\nother: 1\r\n"},
		"an alias":                     {"master": "a: &v win\nk: *v\n"},
		"a merge key":                  {"master": "a: &v {k: win}\n<<: *v\n"},
		"top-level keys, and no other": {"master": yes + "nested:\n  k: lose\n"},
	} {
		if m, err := LoadMaster(f.write(t)); err != nil || m.Options.Text("k") != "win" {
			t.Errorf("%s: got %q, %v", name, m.Options.Text("k"), err)
		}
	}
}

func TestFilesOfOneIncludeMergeDeeply(t *testing.T) {
	const a = "transport_opts: {zeromq: {ret_port: 1, publish_port: 2}}\nk: [a, b]\n"
	const b = "transport_opts: {zeromq: {publish_port: 3}}\nk: [b, c]\n"
	const merged, replaced = "127.0.0.1:1 127.0.0.1:3 a b c", "127.0.0.1:4506 127.0.0.1:3 b c"
	for _, c := range []struct {
		files
		want string
	}{
		{files{"master.d/a.conf": a, "master.d/b.conf": b}, merged},
		{files{"master": "include: [a, b]", "a": a, "b": b}, merged},
		{files{"master": a, "master.d/b.conf": b}, replaced},
		{files{"master": "include: b", "master.d/a.conf": a, "b": b}, replaced},
		{files{"master.d/a.conf": a + "include: b", "master.d/b": b}, replaced},
	} {
		m, err := LoadMaster(c.write(t))
		if got := strings.Join(append([]string{m.RequestAddr, m.PublishAddr}, m.Options.List("k")...), " "); err != nil || got != c.want {
			t.Errorf("%q gave %s, %v", c.files, got, err)
		}
	}
}

func TestWhatCannotBeReadIsNamed(t *testing.T) {
	for want, f := range map[string]files{
		"a.conf: invalid YAML":   {"master.d/a.conf": "a: [\n"},
		"not a map":              {"master": "- a\n"},
		"set twice":              {"master": "ret_port: 1\nret_port: 2\n"},
		"second YAML document":   {"master": "ret_port: 1\n---\nret_port: 2\n"},
		"include each other":     {"master": "include: a", "a": "include: b", "b": "include: a"},
		`ret_port is "http"`:     {"master": "ret_port: http"},
		`publish_port is "65536`: {"master": "publish_port: 65536"},
		"needs ZeroMQ":           {"master": "transport: tcp"},
		"sock_dir of its own":    {"master": "transport: tcp\ntransport_opts: {zeromq: {ret_port: 1, publish_port: 2}}"},
		"Salt cluster":           {"master": "cluster_id: c"},
		"max_minions counts":     {"master": "max_minions: 100"},
		"keeps no key files":     {"master": "keys.cache_driver: mmap_key"},
	} {
		if _, err := LoadMaster(f.write(t)); fault.Hint(err) == "" || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q and a hint", err, want)
		}
	}
	if _, err := LoadMaster(filepath.Join(files{"master": ""}.write(t), "master")); fault.Hint(err) == "" {
		t.Errorf("a file in place of its directory gave %v", err)
	}
}

func TestWorkersAreThoseThatServePillar(t *testing.T) {
	const pools = "worker_pools:\n  auth: {worker_count: 1, commands: [_auth]}\n  rest: {worker_count: 7, commands: ['*']}\n"
	for config, want := range map[string]int{
		"":                          5,
		"worker_threads: 9":         9,
		pools + "worker_threads: 9": 7,
		pools + "  pillar: {worker_count: 2, commands: [_pillar]}": 2,
		pools + "worker_pools_enabled: False\nworker_threads: 9":   9,
	} {
		if m, err := LoadMaster(files{"master": config}.write(t)); err != nil || m.WorkerThreads != want {
			t.Errorf("%q gave %d, %v", config, m.WorkerThreads, err)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add("\ufeffinterface: '::'\r\nret_port: '4706'\r\nipc_mode: tcp\r\n")
	f.Add("transport: tcp\ntransport_opts: {zeromq: &z {interface: 127.0.0.1, ret_port: 1}}\nx: *z\n")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		path := filepath.Join(dir, "master")
		check(t, os.WriteFile(path, []byte(text), 0o600))
		// These keys would have the fuzzer read files outside dir.
		o, _ := ReadFile(path)
		if o.List("include") != nil || o.List("default_include") != nil {
			return
		}
		if m, err := LoadMaster(dir); err == nil {
			_, port, _ := net.SplitHostPort(m.RequestAddr)
			if port == "0" || m.WorkerThreads < 1 || !filepath.IsAbs(m.KeyDir) {
				t.Errorf("loaded %+v", m)
			}
		}
	})
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
