package onesalt

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

func (p *pair) history() {
	jid := p.start(p.a, "test.echo", "a secret word")
	p.Want("the lookup on the other master", p.awaitResult(p.b, jid, "web1"), `{"return":[{"web1":"a secret word"}]}`)
	p.Admin("ca", "fleet", labtest.Fleet, "--rotate")
	here := p.runner(p.a, "jobs.list_job", jid)
	p.WantIn("the job", here, `"Minions":["web1"],"Result":{"web1":{"retcode":0,"return":"a secret word","success":true}}`)
	p.Want("the job on the other master, under new keys", p.runner(p.b, "jobs.list_job", jid), here)
	listed := p.runner(p.b, "jobs.list_jobs")
	p.WantIn("the list", listed, `"`+jid+`":{"Arguments":["a secret word"],"Function":"test.echo"`)
	p.WantIn("the list", listed, `"runner.jobs.list_job"`)
	if strings.Contains(listed, "wheel.saltgate") {
		p.Errorf("the bridges' own calls are listed: %.900s", listed)
	}

	job := p.job(jid)
	p.Want("an admin's view", fmt.Sprintf("%s %s", job.Function, job.Minions[0].Return), `"test.echo" "a secret word"`)
	for _, secret := range []string{"a secret word", p.client.token} {
		p.Want("the files of NATS that hold "+secret, p.Try("grep", "-rlF", secret, p.CADir).Out, "")
	}
}

func (p *pair) hardHistory() {
	bus := p.b.ListenWithCopies()
	failed := p.start(p.a, "state.sls", "failing")
	bus.Await("salt/job/" + failed + "/sub/web1/error/state.sls")
	large := p.start(p.a, "cmd.run", "head -c 3000000 /dev/urandom | base64 -w0; echo end")
	lookUp := func() string { return labtest.Runner(p.b, "jobs.lookup_jid", large) } // salt-api gets a runner's result trimmed, as an event
	if got := p.comesToHave("a large return", "end", lookUp); len(got) < 4_000_000 {
		p.Errorf("a large return has %d bytes", len(got))
	}
	p.Write(p.Path("binary"), "\xff\xfe")
	binary := p.a.Async("web1", "file.read", p.Path("binary"), "binary=True")
	bus.Await("salt/job/" + binary + "/ret/web1")
	p.web1.Call("test.echo", "of its own")
	for _, args := range [][]string{
		{"jobs.print_job", failed}, {"jobs.exit_success", failed}, {"jobs.lookup_jid", large}, {"jobs.last_run", "function=state.sls"},
		{"jobs.lookup_jid", binary, "--out=raw"}, {"jobs.last_run", "function=test.echo"},
	} {
		here := labtest.Runner(p.a, args...)
		p.WantIn(args[0], here, "web1")
		p.Want(fmt.Sprint(args, " on the other master"), labtest.Runner(p.b, args...), here)
	}

	for _, fields := range []string{`"jid": "99999999999999999999", "fun": "a.b"`, `"jid": "20200101000000000001", "fun": 5`} {
		p.web1.Call("forge.send", `{"cmd": "_return", "return": 1, `+fields+`}`)
	}
	bus.Await("salt/job/20200101000000000001/ret/web1")
	for _, m := range p.Masters {
		p.WantIn("a search after a minion has made jobs up", labtest.Runner(m, "jobs.list_jobs", "search_function=state.*"), failed)
	}

	answer := p.must(p.on(p.a).first("/", `[{"client": "local_async", "tgt": "web1", "fun": "test.ping", "nocache": true}]`, "jid"))
	bus.Await("salt/job/" + answer + "/ret/web1")
	p.Want("a job that asks not to be cached", labtest.Runner(p.b, "jobs.lookup_jid", answer), "{}")

	// A survivor takes the return of a job that it has not published.
	gate := p.Path("survivor")
	orphan := p.start(p.a, "cmd.run", standStill(gate, "late"))
	p.awaitFile(gate + ".reached")
	p.a.Bridge.Kill()
	p.Write(gate, "")
	p.awaitResult(p.b, orphan, "late")
	p.WantIn("its record of the job", p.runner(p.b, "jobs.list_job", orphan), `"Target":"web1","Target-type":"glob","User":"ops"`)
	p.restartBridge(p.a)
	p.Settle()
}

// standStill is a command that prints a word once there is a file at gate. It makes gate.reached first.
func standStill(gate, word string) string {
	return fmt.Sprintf("touch %s.reached; until [ -e %[1]s ]; do sleep 0.2; done; echo %s", gate, word)
}

func (p *pair) awaitFile(path string) {
	p.Helper()
	p.Until(path+" is there", func() error {
		_, err := os.Stat(path)
		return err
	})
}

func (p *pair) bridgeRestart() {
	before := p.start(p.a, "test.echo", "before")
	p.awaitResult(p.b, before, "before")
	p.a.Bridge.Kill()
	p.Want("a lookup with no bridge", labtest.Runner(p.a, "jobs.lookup_jid", before), `{"web1":"before"}`)
	_, err := p.on(p.a).call("/", lowstate("local", "web1", "test.ping"))
	p.WantIn("a call with a token that cannot be checked", fmt.Sprint(err), "401")
	_, err = p.on(p.a).call("/events", "")
	p.WantIn("/events with it", fmt.Sprint(err), "401")
	waited := p.a.Async("web1", "test.echo", "meanwhile")
	p.restartBridge(p.a)
	p.awaitResult(p.b, waited, "meanwhile")
	if strings.Contains(p.a.Daemon.Log()+p.apis[p.a].Log(), p.client.token) {
		p.Errorf("a good token is in a log")
	}
	p.WantIn("what was spooled", p.runner(p.b, "jobs.list_job", waited), `"Function":"test.echo"`)

	p.a.Bridge.Kill()
	p.Admin("ca", "fleet", labtest.Fleet, "--job-expiry", "1s")
	bus := p.b.ListenWithCopies()
	late := p.a.Async("web1", "file.touch", p.Path("late"))
	labtest.Runner(p.a, "test.sleep", "1")
	p.restartBridge(p.a)
	bus.Await("saltgate/job/" + late + "/unsent")
	p.Want("the verdict of a job that expired meanwhile", string(p.job(late).Minions[0].Verdict), "unsent")
	p.Admin("ca", "fleet", labtest.Fleet, "--job-expiry", "1m")
	p.Settle()
	p.a.AwaitPing(p.web1)
	if _, err := os.Stat(p.Path("late")); err == nil {
		p.Errorf("it has run all the same")
	}
}

func (p *pair) restartsUnderLoad() {
	const jobs = 60
	p.Admin("ca", "fleet", labtest.Fleet, "--job-expiry", "5m")
	p.Write(p.Path("load.py"), fmt.Sprintf(`import salt.client, time
client = salt.client.LocalClient(%q)
for n in range(%d):
    print(client.cmd_async("web1", "cmd.run", ["echo %%02d >> %s" %% n]), flush=True)
    time.sleep(0.3)
`, filepath.Join(p.a.Dir, "master"), jobs, p.Path("load")))
	load := p.Daemon("load", p.a.Salt.Python(), p.Path("load.py")).Start()
	published := func(n int) {
		p.Until(fmt.Sprint(n, " jobs are published"), func() error {
			return lab.Unless(strings.Count(load.Log(), "\n") >= n, "%s", load.Log())
		})
	}
	for _, at := range []int{10, 25, 40} {
		published(at)
		p.a.Bridge.Kill()
		published(at + 3)
		p.a.Bridge.Start()
	}
	load.Wait()
	p.Until("all have run", func() error {
		ran := strings.Fields(labtest.Read(p.Path("load")))
		return lab.Unless(len(ran) >= jobs, "%d have: %v", len(ran), ran)
	})
	p.a.AwaitPing(p.web1)
	var each []string
	for n := range jobs {
		each = append(each, fmt.Sprintf("%02d", n))
	}
	p.Want("the runs", fmt.Sprint(slices.Sorted(slices.Values(strings.Fields(labtest.Read(p.Path("load")))))), fmt.Sprint(each))
}

// frozenBridge needs the master to answer in time, or the client sends its job again.
func (p *pair) frozenBridge() {
	p.a.Bridge.Signal(syscall.SIGSTOP)
	p.a.Async("web1", "cmd.run", "echo ran >> "+p.Path("frozen"))
	p.a.Bridge.Signal(syscall.SIGCONT)
	p.awaitFile(p.Path("frozen"))
	p.Settle()
	p.a.AwaitPing(p.web1)
	p.Want("the runs", labtest.Read(p.Path("frozen")), "ran")
}

func (p *pair) withoutNATS() {
	p.Centre.Kill()
	p.Want("a runner", labtest.Runner(p.a, "note.write", "alone"), `"written"`)
	p.WantIn("its own history", labtest.Runner(p.a, "jobs.last_run", "function=runner.note.write"), `"alone"`)
	local := p.login(p.urlOf(p.a))
	p.WantIn("a login there", p.must(local.call("/", lowstate("runner", "", "test.arg", "works"))), "works")
	p.Centre.Start()
	p.comesToHave("the other master's history", `"alone"`, func() string { return labtest.Runner(p.b, "jobs.last_run", "function=runner.note.write") })
	p.Settle()
	p.awaitBalanced(true, p.a, p.b)
}

// removal has the master that scaleIn has left.
func (p *pair) removal() {
	p.Run(p.Saltgate, "master", "remove", "--master-config", p.b.Dir)
	p.b.AwaitPing(p.web1)
	p.lookUp("after the removal")
	p.restartMaster(p.b)
	old := p.lookUp("on a stock master")
	ping := `[{"client": "local", "tgt": "web1", "fun": "test.ping", ` + strings.TrimPrefix(credentials, "{") + `]`
	p.WantIn("salt-api, which has not been restarted", p.must(p.on(p.b).call("/run", ping)), `"web1":true`)
	p.apis[p.b].Stop()
	p.apis[p.b].Start()
	p.comesToHave("what is left in master.d", "[]", func() string {
		left, _ := filepath.Glob(filepath.Join(p.b.Dir, "master.d", "*saltgate*"))
		return fmt.Sprint(left)
	})

	// The bridge now meets a stock master that is running.
	p.Check(os.Remove(filepath.Join(p.b.Dir, "pki", "saltgate-removed")))
	p.b.AwaitBridge("asking for a restart", func(b admin.Bridge) bool { return strings.Contains(b.Notice, "restart salt-master") })
	p.WantIn("the doctor", p.TryAdmin("doctor").Out, "restart salt-master")
	p.lookUp("before the restart")
	p.restartMaster(p.b)
	p.WantIn("a job in the old cache", labtest.Runner(p.b, "jobs.lookup_jid", old), "on a stock master")
	p.Want("a new job in the fleet's history", string(p.job(p.lookUp("shared")).Minions[0].Return), `"shared"`)
}

// lookUp runs a job, and returns its jid once the master has its result.
func (p *pair) lookUp(when string) (jid string) {
	p.Helper()
	jid = p.b.Async("web1", "test.echo", when)
	p.comesToHave("a lookup "+when, when, func() string { return labtest.Runner(p.b, "jobs.lookup_jid", jid) })
	return jid
}

func (p *pair) restartMaster(m *lab.Master) {
	m.Daemon.Stop()
	m.Daemon.Start()
	m.AwaitBridge("ready, with no notice", func(b admin.Bridge) bool { return b.Ready && b.Notice == "" })
	m.AwaitPing(p.web1)
}

func (p *pair) retention() {
	brief := filepath.Join(p.a.Dir, "master.d", "brief.conf")
	p.Write(brief, "keep_jobs_seconds: 15\n")
	labtest.Runner(p.a, "test.stdout_print")
	p.Check(os.Remove(brief))
	listed := func() string { return p.runner(p.b, "jobs.list_jobs", "search_function=runner.test.stdout_print") }
	p.WantIn("a job that is kept briefly", listed(), "stdout_print")
	p.comesToHave("the list", `{"return":[{}]}`, listed)

	jid := p.start(p.a, "test.echo", "oldest")
	p.awaitResult(p.b, jid, "oldest")
	p.Admin("ca", "fleet", labtest.Fleet, "--history-mib", "1")
	p.start(p.a, "cmd.run", "head -c 2000000 /dev/urandom | base64 -w0")
	p.Until("the oldest job has made room", func() error {
		return lab.Unless(p.job(jid).Minions[0].Return == nil, "it has not")
	})
	p.Admin("ca", "fleet", labtest.Fleet, "--history-mib", "512")
}
