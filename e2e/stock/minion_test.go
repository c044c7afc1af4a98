package stock

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/minionshim"
)

const oddModule = `
def deep():
    value = []
    for _ in range(520):
        value = [value]
    return value
`

func TestNothingRunsTwiceOrIsLost(t *testing.T) {
	s := newSite(t, 1, "")
	s.Write(filepath.Join(s.Files(labtest.Fleet), "_modules", "odd.py"), oddModule)
	s.start("cache_jobs: True\n", "web1")
	master, web1, events := s.a, s.Minions[0], s.a.Listen()
	verdicts := func(jid string) func() string { return func() string { return s.verdicts(jid) } }

	s.Step("the shim's probe is no job", func() {
		web1.Shim.Stop()
		web1.Shim.Start()
		master.AwaitPing(web1)
		cached, _ := os.ReadDir(filepath.Join(web1.Dir, "cache", "minion_jobs"))
		known := labtest.Runner(master, "jobs.list_jobs")
		for _, job := range cached {
			s.WantIn("the master's jobs", known, job.Name())
		}
		if len(cached) == 0 {
			s.Errorf("the minion has cached no job")
		}
	})
	s.Step("a second bridge", func() {
		second := s.Daemon("second bridge", s.Saltgate, "bridge", "--dir", s.Path("second"), "--master-config", master.Dir,
			"--token", s.Token("--role", "bridge", "--id", "second")).Start()
		second.Says("bridge is not ready")
		for i := range 3 {
			master.Command("web1", "cmd.run", fmt.Sprint("echo ", i, " >>", s.Path("ran")))
		}
		master.Bridge.Stop()
		second.Says("bridge is ready")
		master.Command("web1", "cmd.run", "echo last >>"+s.Path("ran"))
		s.Want("the runs", labtest.Read(s.Path("ran")), "0\n1\n2\nlast")
		second.Stop()
		master.Bridge.Start()
		s.Settle()
	})
	s.Step("a late event says when it happened", func() {
		master.Bridge.Stop()
		before := time.Now()
		web1.TryCall("--local", "event.fire", `{"data": {}, "tag": "late/news", "events": null, "pretag": null}`, "fire_master")
		web1.Await("holding it", func(now minionshim.Status) bool { return now.OutboxMessages > 0 })
		after := time.Now()
		s.Until("it is late", func() error { return lab.Unless(time.Since(after) > 5*time.Second, "not yet") })
		master.Bridge.Start()
		fired, err := time.Parse(time.RFC3339Nano, events.Await("late/news").Get("saltgate_fired").Text())
		if err != nil || fired.Before(before) || fired.After(after) {
			s.Errorf("it says %v, %v, and was fired between %v and %v", fired, err, before, after)
		}
		s.Settle()
	})
	s.Step("more events than one request carries", func() {
		const script = `import sys, salt.config, salt.channel.client, salt.minion
opts = salt.config.minion_config(sys.argv[1]); opts.update(salt.minion.resolve_dns(opts))
with salt.channel.client.ReqChannel.factory(opts) as channel:
    channel.send({"cmd": "_minion_event", "id": "web1", "events": [{"tag": f"many/{i}", "data": {}} for i in range(1001)]})`
		s.Run(web1.Salt.Python(), "-c", script, filepath.Join(web1.Dir, "minion"))
		s.becomes("their count", "1001", func() string { return fmt.Sprint(len(events.Tagged("many/"))) })
	})
	s.Step("a return that is nested too deeply", func() {
		master.Command("web1", "saltutil.sync_modules")
		s.WantIn("it", master.Command("web1", "odd.deep")["web1"], "nested more than 512 deep")
	})
	s.Step("a shim that has run a job and is cut off", func() {
		s.Admin("ca", "fleet", "default", "--job-expiry", "3s")
		defer s.Admin("ca", "fleet", "default", "--job-expiry", "1m")
		master.AwaitPing(web1)
		// The job ends its shim before that can report.
		jid := master.Async("web1", "cmd.run", fmt.Sprint("kill -9 ", web1.Shim.PID()))
		s.Until("the job has expired", func() error { return lab.Unless(s.verdicts(jid) != "web1 waiting", "it waits") })
		if got := s.verdicts(jid); got != "web1 unknown" && got != "web1 delivered" {
			s.Errorf("the verdict is %s", got)
		}
		missed := master.Async("web1", "test.ping")
		s.becomes("the verdict of a job that it never got", "web1 expired", verdicts(missed))
		web1.Shim.Start()
		s.Until("the shim has told of the job that it ran", func() error {
			got := s.verdicts(jid) // a minion that has given up on its return leaves it at delivered
			return lab.Unless(got == "web1 returned" || got == "web1 delivered", "the verdict is %s", got)
		})
		s.becomes("the verdict of the job that it never got", "web1 expired", verdicts(missed))
	})
	s.Step("a job outlives its daemon", func() {
		master.AwaitPing(web1)
		master.Async("web1", "cmd.run", "ps -o ppid= -p $PPID >"+s.Path("daemon")+"; sleep 100")
		var daemon int
		s.Until("the job runs", func() (err error) {
			daemon, err = strconv.Atoi(labtest.Read(s.Path("daemon")))
			return err
		})
		// Its parent is stopped, so that the group lives on. All are the lab's own.
		s.Check(syscall.Kill(web1.Daemon.PID(), syscall.SIGSTOP))
		s.Check(syscall.Kill(daemon, syscall.SIGKILL))
		jid := master.Async("web1", "test.ping")
		web1.Await("holding the job", func(now minionshim.Status) bool { return now.WaitingJobs == 1 && !now.MinionConnected })
		s.restart(web1.Daemon, web1.Dir)
		s.becomes("its verdict", "web1 returned", verdicts(jid))
	})
}

func TestAPillarAboveTheLimit(t *testing.T) {
	labtest.NeedLong(t)
	s := newSite(t, 1, "").start("", "web1")
	s.Write(s.Path("renders"), "")
	s.Check(os.Chmod(s.Path("renders"), 0o666)) // the master may run as another user
	s.SetPillar(labtest.Fleet, "#!py\ndef run():\n    open('"+s.Path("renders")+"', 'a').write('x')\n    return {'huge': 'x' * (129 << 20)}\n")
	s.WantIn("the pillar", s.a.Command("-t", "100", "web1", "state.apply")["web1"], "above the limit of 128 MiB")
	s.Want("the renders", labtest.Read(s.Path("renders")), "x")
}

func TestADeltaproxy(t *testing.T) {
	labtest.NeedLong(t)
	s := newSite(t, 2, "")
	pillar := s.Path("pillar", labtest.Fleet)
	s.Write(filepath.Join(pillar, "top.sls"), "base:\n  control: [control]\n  'switch*': [switch]\n")
	s.Write(filepath.Join(pillar, "control.sls"), "proxy: {proxytype: deltaproxy, ids: [switch1, switch2]}\n")
	s.Write(filepath.Join(pillar, "switch.sls"), "proxy: {proxytype: dummy}\nown: of-{{ grains.id }}\n")
	s.start("")
	m := s.NewMinion(labtest.Fleet, "control", "metaproxy: deltaproxy\nmaster: old.invalid\n").Use(labtest.NeedLine(t, "3006"))
	s.Check(os.Rename(filepath.Join(m.Dir, "minion"), filepath.Join(m.Dir, "proxy")))
	m.Daemon.Args = []string{filepath.Join(m.Salt.Dir, "salt-proxy"), "-c", m.Dir, "-l", "warning", "--proxyid", m.ID}
	s.Run(m.JoinCommand("--proxy-id", m.ID, "--token", s.Token("--mandate", "proxies"))...)
	m.Start()

	for _, master := range s.Masters {
		s.becomes("the ids' pillars", `map[switch1:"of-switch1" switch2:"of-switch2"]`, func() string {
			return fmt.Sprint(master.Command("switch*", "pillar.get", "own"))
		})
		s.becomes("the cached grains", "control switch1 switch2", func() string { return cachedIDs(master, "grains") })
	}
	jid := s.a.Async("switch2", "test.ping")
	s.becomes("the verdicts", "switch2 returned", func() string { return s.verdicts(jid) })
	s.Admin("ca", "revoke", m.ID)
	s.becomes("an id of a revoked deltaproxy", "", func() string { return s.listsOf(s.b, "switch1") })
}

func TestVerdictsOfResourcesAndBatches(t *testing.T) {
	labtest.NeedLong(t)
	s := newSite(t, 1, "")
	s.Salts = []lab.Salt{labtest.NeedLine(t, "3008")}
	s.a.Use(s.Salts[0])
	pillar := s.Path("pillar", labtest.Fleet)
	s.Write(filepath.Join(pillar, "top.sls"), "base:\n  manager: [manager]\n")
	s.Write(filepath.Join(pillar, "manager.sls"), "resources: {dummy: {resource_ids: [thing1, thing2]}}\n")
	s.start("", "web1", "web2")
	manager := s.NewMinion(labtest.Fleet, "manager", "")
	s.Run(manager.JoinCommand("--token", s.Token("--id", manager.ID, "--mandate", "resources"))...)
	manager.Start()
	events := s.a.Listen()
	s.becomes(
		"the answers",
		"map[manager:true thing1:true thing2:true web1:true web2:true]",
		func() string { return fmt.Sprint(s.a.Command("*", "test.ping")) },
	)

	s.Step("resources", func() {
		jid := s.a.Async("-C", "T@dummy", "test.ping")
		s.becomes("the verdicts", "thing1 returned, thing2 returned", func() string { return s.verdicts(jid) })
	})
	s.Step("batches", func() {
		s.a.Command("-b", "1", "web*", "test.echo", "batched")
		wants := map[string][]string{}
		for _, e := range events.Tagged("salt/job/") {
			if e.Get("fun").Text() == "test.echo" && e.Get("return") != nil {
				wants[e.Get("jid").Text()] = append(wants[e.Get("jid").Text()], e.Get("id").Text()+" returned")
			}
		}
		for jid, want := range wants {
			slices.Sort(want)
			s.becomes("the verdicts", strings.Join(want, ", "), func() string { return s.verdicts(jid) })
		}
		if len(wants) == 0 {
			s.Errorf("no batch has returned")
		}
	})
}

func TestMasterSettings(t *testing.T) {
	labtest.NeedLong(t)
	const signed = "require_minion_sign_messages: True\ndrop_messages_signature_fail: True\nsigning_algorithm: PKCS1v15-SHA224\n"
	const pools = "worker_pools: {auth: {worker_count: 1, commands: [_auth]}, rest: {worker_count: 2, commands: ['*']}}\n"
	s := newSite(t, 1, "")
	tcp := fmt.Sprintf(
		"ipc_mode: tcp\nipv6: True\ntcp_master_pub_port: %d\ntcp_master_pull_port: %d\ntcp_master_publish_pull: %d\ntcp_master_workers: %d\n",
		s.Port(), s.Port(), s.Port(), s.Port(),
	)
	s.a.Use(labtest.NeedLine(t, "3008")).Configure(signed + pools)
	s.b = s.NewMaster(labtest.Fleet).Use(labtest.NeedLine(t, "3007")).Configure(tcp)
	s.start("", "web1")
	s.b.AwaitPing(s.Minions...)
}

func TestABridgeThatTheEventBusDropsLosesNoReturn(t *testing.T) {
	s := newSite(t, 1, "pub_server_write_queue_size: 500\n")
	s.a.Use(labtest.NeedLine(t, "3008"))
	s.start("", "web1")
	jid := s.a.Async("web1", "cmd.run", "until [ -e "+s.Path("open")+" ]; do sleep 0.1; done; echo kept")
	s.becomes("the verdict", "web1 delivered", func() string { return s.verdicts(jid) })
	s.a.Bridge.Signal(syscall.SIGSTOP)
	s.Write(s.Path("open"), "")
	const flood = `import sys, salt.config, salt.utils.event
opts = salt.config.master_config(sys.argv[1])
with salt.utils.event.get_master_event(opts, opts["sock_dir"], listen=False) as bus:
    for i in range(3000):
        bus.fire_event({"padding": "x" * 2000}, "flood")`
	s.Run(s.a.Salt.Python(), "-c", flood, filepath.Join(s.a.Dir, "master"))
	s.a.Daemon.Says("discarding slow subscriber")
	s.a.Bridge.Signal(syscall.SIGCONT)
	s.a.Bridge.Says("events were missed")
	s.becomes("the return", `{"web1":"kept"}`, func() string { return labtest.Runner(s.a, "jobs.lookup_jid", jid) })
}
