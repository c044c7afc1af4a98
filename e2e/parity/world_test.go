package parity

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/salt"
)

// A direct minion connects from its address, so that Salt's own presence is right.
var hosts = []struct{ id, role, address string }{{"web1", "web", "127.0.1.1"}, {"web2", "web", "127.0.1.2"}, {"db1", "db", "127.0.2.1"}}

const masterConfig = `file_recv: True
timeout: 60
gather_job_timeout: 30
runner_dirs: [%s]
fileserver_list_cache_time: 0
nodegroups: {mixed: 'L@web2 or G@role:db'}
peer: {'.*': [test.echo]}
peer_run: {'.*': [probe.where, test.arg]}
reactor: [parity/react: ['salt://react.sls']]
`

// world is one installation, with Saltgate or without.
type world struct {
	*lab.Lab
	buses []*lab.Events
}

// newWorld configures masters of the newest Salt, as Salt asks, and minions of each in turn.
func newWorld(t *testing.T, masters int) *world {
	w := &world{Lab: labtest.NewReal(t)}
	slices.SortFunc(w.Salts, func(a, b lab.Salt) int { return strings.Compare(a.Version, b.Version) })
	for from, to := range map[string]string{
		"files": w.Files(labtest.Fleet), "pillar": w.Path("pillar", labtest.Fleet), "runners": w.Path("runners"),
	} {
		w.Check(os.CopyFS(to, os.DirFS(filepath.Join("testdata", from))))
	}
	all := w.Salts
	w.Salts = all[len(all)-1:]
	for range masters {
		m := w.NewMaster(labtest.Fleet)
		w.Write(filepath.Join(m.Dir, "master.d", "parity.conf"), fmt.Sprintf(masterConfig, w.Path("runners")))
		w.Write(filepath.Join(m.Files(), "origin.sls"), "origin:\n  test.nop:\n    - name: from "+m.ID+" with {{ pillar.origin }}\n")
		w.Write(filepath.Join(m.Pillar(), "origin.sls"), "origin: "+m.ID+"\n")
	}
	w.Salts = all
	for _, h := range hosts {
		w.newMinion(h.id, h.role, h.address)
	}
	return w
}

func (w *world) newMinion(id, role, address string) *lab.Minion {
	return w.NewMinion(labtest.Fleet, id, fmt.Sprintf("id: %s\ngrains: {role: %s, ipv4: [%s]}\nacceptance_wait_time: 2\n", id, role, address))
}

func (w *world) connectDirectly(m *lab.Minion, address string) {
	w.Write(filepath.Join(m.Dir, "minion.d", "master.conf"),
		fmt.Sprintf("master: 127.0.0.1\nmaster_port: %d\nsource_address: %s\n", w.Masters[0].Port, address))
	m.Daemon.Start()
}

func startDirect(t *testing.T) *world {
	w := newWorld(t, 1)
	w.Write(filepath.Join(w.Masters[0].Dir, "master.d", "accept.conf"), "auto_accept: True\n")
	w.buses = []*lab.Events{listenOnceStarted(w.Masters[0])}
	for i, m := range w.Minions {
		w.connectDirectly(m, hosts[i].address)
	}
	return w
}

func listenOnceStarted(m *lab.Master) *lab.Events {
	m.Daemon.Start()
	return m.ListenWithCopies()
}

func startGated(t *testing.T) *world {
	w := newWorld(t, 2)
	w.StartCA()
	w.Proxy(w.URL, w.AddGateway("--plain-http"), w.AddGateway("--plain-http"))
	for _, m := range w.Masters {
		m.Start()
	}
	for _, m := range w.Masters {
		w.buses = append(w.buses, m.ListenWithCopies())
	}
	for _, m := range w.Minions {
		m.Join().Start()
	}
	w.Settle()
	return w
}

// prepare waits until the minions have started, and gives them the modules that the cases use.
func (w *world) prepare() {
	s := w.from(0)
	for _, m := range w.Minions {
		w.Until(m.ID+" has started", func() error { return lab.Unless(len(s.events("salt/minion/"+m.ID+"/start")) > 0, "it has not") })
	}
	if got := s.salt("*", "saltutil.sync_all"); strings.Count(got, "modules.odd") != len(hosts) {
		w.Fatalf("saltutil.sync_all: %s", got)
	}
}

// seat is where an operator types: a world, and one of its masters.
type seat struct {
	*world
	master, other *lab.Master // the same, with only one
}

func (w *world) from(n int) seat {
	return seat{w, w.Masters[n%len(w.Masters)], w.Masters[(n+1)%len(w.Masters)]}
}

func (s seat) across() seat { return seat{s.world, s.other, s.master} }

func (w *world) minion(id string) *lab.Minion {
	return w.Minions[slices.IndexFunc(w.Minions, func(m *lab.Minion) bool { return m.ID == id })]
}

// What must differ between two runs.
var (
	jids     = regexp.MustCompile(`\b20\d{18}\b`)
	variable = regexp.MustCompile(`('(?:pid|duration|start_time|_stamp|StartTime)': |at pid )(?:'[^']*'|[\d.]+)`)
	roots    = regexp.MustCompile(`LAB/master\d`)
)

// exec returns what a program of Salt's printed, as Python's repr, which keeps type and order.
func (w *world) exec(from lab.Salt, program, config string, args ...string) string {
	r := w.Try(slices.Concat([]string{filepath.Join(from.Dir, program), "-c", config, "--out=raw"}, args)...)
	text := roots.ReplaceAllString(strings.ReplaceAll(r.Out, w.Dir, "LAB"), "LAB/master")
	lines := strings.Split(variable.ReplaceAllString(jids.ReplaceAllString(text, "JID"), "${1}N"), "\n")
	slices.Sort(lines) // minions answer in any order
	if r.Status != 0 {
		lines = append(lines, fmt.Sprint("exit status ", r.Status))
	}
	if r.Status != 0 && r.Out == "" {
		w.Logf("%s %q: %.2000s", program, args, r.Err)
	}
	return strings.Join(lines, "\n")
}

func (s seat) on(program string, args ...string) string {
	return s.exec(s.master.Salt, program, s.master.Dir, args...)
}

func (s seat) salt(args ...string) string { return s.on("salt", args...) }
func (s seat) run(args ...string) string  { return s.on("salt-run", args...) }

func (s seat) call(id string, args ...string) string {
	return s.exec(s.minion(id).Salt, "salt-call", s.minion(id).Dir, args...)
}

// async returns the jid.
func (s seat) async(args ...string) string {
	return jids.FindString(s.master.Try("salt", append([]string{"--async"}, args...)...).Out)
}

// events returns those of all masters, less the copies.
func (w *world) events(prefix string) (all []salt.Map) {
	for _, bus := range w.buses {
		all = append(all, bus.Tagged(prefix)...)
	}
	return slices.DeleteFunc(all, func(event salt.Map) bool { return event.Get("saltgate_copy") != nil })
}

// await returns the first such event that fits, or nil if none comes.
func (w *world) await(prefix string, fits func(salt.Map) bool) (found salt.Map) {
	eventually("true", func() string {
		all := w.events(prefix)
		i := slices.IndexFunc(all, fits)
		if i >= 0 {
			found = all[i]
		}
		return fmt.Sprint(i >= 0)
	})
	return found
}

func from(id string) func(salt.Map) bool {
	return func(event salt.Map) bool { return event.Get("id").Text() == id }
}

// eventually returns the first result that holds text, or the last one.
func eventually(text string, try func() string) string {
	for deadline := time.Now().Add(lab.Patience / 2); ; time.Sleep(200 * time.Millisecond) {
		if got := try(); strings.Contains(got, text) || time.Now().After(deadline) {
			return got
		}
	}
}

func read(path ...string) string {
	text, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		return "no such file"
	}
	return string(text)
}

// put is Write for a case, which must not end the test from its goroutine.
func (w *world) put(content string, path ...string) string {
	name := filepath.Join(path...)
	if err := os.WriteFile(name, []byte(content), 0o644); err != nil {
		w.Errorf("%v", err)
	}
	return name
}

func lines(all ...string) string { return strings.Join(all, "\n") }

// each is what `salt` prints if these minions all return value.
func each(value string, ids ...string) string {
	var all []string
	for _, id := range slices.Sorted(slices.Values(ids)) {
		all = append(all, fmt.Sprintf("{'%s': %s}", id, value))
	}
	return lines(all...)
}
