package compat

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

const pagePassword = "a-long-password"

// upgrade is an installation that starts on the released programs.
type upgrade struct {
	*lab.Lab
	current lab.Programs
	metrics map[string]string // each part's address
}

func released(t *testing.T, current lab.Programs) lab.Programs {
	dir, err := filepath.Abs("../../bin/released-" + lab.ReleasedCommit)
	if err != nil {
		t.Fatal(err)
	}
	old, err := current.Released(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	return old
}

func (u *upgrade) metricsFlags(part string) []string {
	u.metrics[part] = u.Addr()
	return []string{"--metrics-listen", u.metrics[part]}
}

func startReleased(t *testing.T) *upgrade {
	u := &upgrade{Lab: labtest.NewReal(t), metrics: map[string]string{}}
	u.current = u.Programs
	u.Programs = released(t, u.current)
	u.StartCA(append(u.metricsFlags("ca"), "--page-listen", u.metricsFlags("page")[1], "--page-password", pagePassword)...)
	u.Proxy(u.URL, u.AddGateway(append(u.metricsFlags("gateway"), "--plain-http")...), u.AddGateway("--plain-http"))
	u.SetPillar(labtest.Fleet, "secret: kept\n")
	u.AddMaster(u.metricsFlags("bridge")...)
	u.AddMaster()
	for _, id := range []string{"web1", "web2"} {
		m := u.NewMinion(labtest.Fleet, id, "").Join()
		m.Shim.Args = append(m.Shim.Args, u.metricsFlags("shim of "+id)...)
		m.Start()
	}
	u.Settle()
	return u
}

// restartAs stops a process as its service manager would, and starts another program with the same arguments.
func restartAs(p *lab.Process, program string) {
	p.Stop()
	p.Args[0] = program
	p.Start()
}

func (u *upgrade) checkJobs() {
	u.Helper()
	u.Settle()
	for _, m := range u.Masters {
		returns := m.Command("web*", "pillar.items")
		for _, id := range []string{"web1", "web2"} {
			if !strings.Contains(returns[id], `"secret": "kept"`) {
				u.Errorf("%s gave %s the pillar %q", id, m.ID, returns[id])
			}
		}
	}
}

// surface is the names that scripts and dashboards may use.
func (u *upgrade) surface(jid string) (names []string) {
	for _, command := range []string{"status", "minions", "jobs", "jobs " + jid, "ca list", "ca inspect web1", "ca fleet", "ca audit"} {
		out := u.Admin(append(strings.Fields(command), "--json")...)
		names = append(names, jsonFields(u.Lab, command+": ", json.RawMessage(out))...)
	}
	out := u.Run(u.Shim, "status", "--json", "--dir", u.Minions[0].ShimDir)
	names = append(names, jsonFields(u.Lab, "shim status: ", json.RawMessage(out))...)
	for part, address := range u.metrics {
		if part == "page" {
			u.AwaitStatus("http://admin:"+pagePassword+"@"+address+"/", http.StatusOK)
			continue
		}
		u.AwaitStatus("http://"+address+"/healthz", http.StatusOK)
		for _, match := range metricType.FindAllStringSubmatch(u.Fetch("http://"+address+"/metrics"), -1) {
			names = append(names, match[1])
		}
	}
	u.AwaitStatus(u.Gateways[0].URL()+"/healthz", http.StatusOK)
	// Every release leaves this out for a part that has counted nothing.
	isCounters := func(name string) bool {
		return strings.HasPrefix(name, "status: ") && strings.HasSuffix(name, ".counters")
	}
	return slices.DeleteFunc(names, isCounters)
}

var metricType = regexp.MustCompile(`(?m)^# TYPE (saltgate_\w+)`)

// jsonFields returns the path of each field. Those under "counters" name what has happened, and so come and go.
func jsonFields(l *lab.Lab, path string, value json.RawMessage) (paths []string) {
	switch {
	case bytes.HasPrefix(value, []byte("[")):
		for _, item := range lab.Decode[[]json.RawMessage](l, string(value)) {
			paths = append(paths, jsonFields(l, path, item)...)
		}
	case bytes.HasPrefix(value, []byte("{")) && !strings.HasSuffix(path, ".counters"):
		for key, field := range lab.Decode[map[string]json.RawMessage](l, string(value)) {
			paths = append(paths, path+"."+key)
			paths = append(paths, jsonFields(l, path+"."+key, field)...)
		}
	}
	return paths
}

// checkKept fails for a name that is gone, unless the changelog gives the step for it.
func checkKept(l *lab.Lab, before, after []string) {
	l.Helper()
	changelog, err := os.ReadFile("../../CHANGELOG.md")
	l.Check(err)
	before = slices.Compact(slices.Sorted(slices.Values(before)))
	if len(before) < 50 {
		l.Fatalf("the release has only %q", before)
	}
	for _, name := range before {
		if !slices.Contains(after, name) && !bytes.Contains(changelog, []byte("`"+name+"` is gone")) {
			l.Errorf("%q is gone", name)
		}
	}
	l.Logf("%d names of the release were looked for", len(before))
}

func TestUpgradeFromTheRelease(t *testing.T) {
	labtest.NeedLong(t)
	u := startReleased(t)
	oldShim := u.Shim
	u.checkJobs()
	web1, master := u.Minions[0], u.Masters[0]
	master.Command("web1", "mine.send", "who", "mine_function=test.echo", "me")
	jid := master.Async("web1", "test.ping")
	u.Until("the job has returned", func() error { return lab.Unless(strings.Contains(u.Admin("jobs", jid), "returned"), "it has not") })
	u.NewMinion(labtest.Fleet, "gone", "").Join()
	u.Admin("ca", "revoke", "gone")
	unusedToken := u.Token("--id", "late")
	u.Admin("backup", u.Path("backup"))
	u.Admin("ca", "fleet", "--job-expiry", "5m")
	before := u.surface(jid)

	u.Programs = u.current
	labtest.Step(t, u.Lab, "the centre, while a job waits", func() {
		web1.Shim.Stop()
		waiting := master.Async("web1", "test.echo", strings.Repeat("large", 10_000))
		master.Bridge.Says(`"job queued" jid=` + waiting)
		restartAs(u.Centre, u.Saltgate)
		for _, g := range u.Gateways {
			restartAs(g.Process, u.Saltgate)
		}
		for _, m := range u.Masters {
			restartAs(m.Bridge, u.Saltgate)
		}
		web1.Shim.Start()
		u.Until("the job has returned", func() error { return lab.Unless(strings.Contains(u.Admin("jobs", waiting), "returned"), "it has not") })
		u.checkJobs()
	})
	labtest.Step(t, u.Lab, "an old shim joins with an old token", func() {
		u.Shim = oldShim
		late := u.NewMinion(labtest.Fleet, "late", "")
		u.Run(late.JoinCommand("--token", unusedToken)...)
		u.Shim = u.current.Shim
		late.Start()
		u.Settle()
		master.Ping(web1, u.Minions[1], late)
	})
	labtest.Step(t, u.Lab, "the shims, one with a return in its outbox", func() {
		bus := master.Listen()
		unsent := master.Async("web1", "cmd.run", "until [ -e "+u.Path("go-on")+" ]; do sleep 0.2; done", "timeout=120")
		web1.Shim.Says("jid=" + unsent)
		for _, g := range u.Gateways {
			g.Kill()
		}
		u.Write(u.Path("go-on"), "")
		u.Until("it is in the outbox", func() error { return lab.Unless(web1.Status().OutboxMessages > 0, "it is not") })
		for _, m := range u.Minions[:2] {
			restartAs(m.Shim, u.Shim)
		}
		for _, g := range u.Gateways {
			g.Start()
		}
		u.Until("the return arrives", func() error { return lab.Unless(len(bus.Tagged("salt/job/"+unsent+"/ret/")) == 1, "not once") })
		u.checkJobs()
	})
	labtest.Step(t, u.Lab, "what was stored is whole", func() {
		newMaster := u.AddMaster()
		u.Settle()
		if got := newMaster.Command("web2", "mine.get", "web1", "who")["web2"]; got != `{"web1": "me"}` {
			u.Errorf("a new master has the mine %s", got)
		}
		if got := u.Admin("jobs", jid); !strings.Contains(got, "returned") {
			u.Errorf("the old job is now:\n%s", got)
		}
		if got := u.Admin("ca", "inspect", "gone"); !strings.Contains(got, "revoked") {
			u.Errorf("the revoked host is now:\n%s", got)
		}
		u.Run(u.Saltgate, "restore", u.Path("backup"), "--dir", u.Path("restored"))
		if got := u.Run(u.Saltgate, "ca", "fingerprint", "--dir", u.Path("restored")); got != u.Admin("ca", "fingerprint") {
			u.Errorf("the old backup has the root %s", got)
		}
	})
	labtest.Step(t, u.Lab, "JSON fields, metrics and routes", func() { checkKept(u.Lab, before, u.surface(jid)) })
}

// commandLine returns each command under words, and each of their flags, as the shell's completion lists them.
func commandLine(l *lab.Lab, program string, words ...string) (names []string) {
	for _, partial := range []string{"", "--"} {
		for line := range strings.Lines(l.Run(slices.Concat([]string{program, "__complete"}, words, []string{partial})...)) {
			word, _, isDescribed := strings.Cut(line, "\t")
			if !isDescribed || word == "help" {
				continue
			}
			whole := append(slices.Clone(words), word)
			names = append(names, filepath.Base(program)+" "+strings.Join(whole, " "))
			if !strings.HasPrefix(word, "-") {
				names = append(names, commandLine(l, program, whole...)...)
			}
		}
	}
	return names
}

func TestTheReleasesCommandsAndFlagsRemain(t *testing.T) {
	labtest.NeedLong(t)
	l := labtest.NewAlone(t)
	old := released(t, l.Programs)
	checkKept(l, commandLine(l, old.Saltgate), commandLine(l, l.Saltgate))
	checkKept(l, commandLine(l, old.Shim), commandLine(l, l.Shim))
}
