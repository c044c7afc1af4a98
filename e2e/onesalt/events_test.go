package onesalt

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

// burst has a job fire numbered events. Two such jobs from different masters take turns, by a file that both count in.
const burst = `import fcntl, time
def fire(counter, rest, count):
    fired = 0
    while fired < int(count):
        with open(counter, "a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            n = file.seek(0, 2)
            if n % 2 == int(rest):
                __salt__["event.fire_master"]({}, "deploy/%02d" % n, preload={"n": n})  # from this process
                file.write(".")
                fired += 1
        time.sleep(0.005)
    return fired
`

func (p *pair) events() {
	const each = 10
	p.must(p.client.call("/", lowstate("local", "web1", "saltutil.sync_modules")))
	buses := []*lab.Events{p.a.ListenWithCopies(), p.b.ListenWithCopies()}
	jids := []string{
		p.start(p.a, "burst.fire", p.Path("counter"), "0", fmt.Sprint(each)),
		p.start(p.b, "burst.fire", p.Path("counter"), "1", fmt.Sprint(each)),
	}
	var tags []string
	for n := range 2 * each {
		tags = append(tags, fmt.Sprintf("deploy/%02d", n))
	}
	for i, bus := range buses {
		for _, jid := range jids {
			p.Want("the user in a job's event", bus.Await("salt/job/"+jid+"/new").Get("user").Text(), "ops")
			bus.Await("salt/job/" + jid + "/ret/web1")
		}
		var heard []string
		own := 0
		for _, event := range bus.Tagged("deploy/") {
			heard = append(heard, event.Get("tag").Text())
			if event.Get("saltgate_copy") == nil {
				own++
			}
		}
		p.Want("the events on "+p.Masters[i].ID, fmt.Sprint(heard), fmt.Sprint(tags))
		p.Want("those that it had first", fmt.Sprint(own), fmt.Sprint(each))
		job := "salt/job/" + jids[0]
		p.Want("the events of a job", fmt.Sprint(len(bus.Tagged(job+"/ret/")), len(bus.Tagged(job+"/new"))), "1 1")
	}

	// Each master works through its bus in order, so a last event of its own shows that it has passed all the others.
	for _, m := range p.Masters {
		labtest.Runner(m, "event.send", "deploy/z-"+m.ID)
		tags = append(tags, "deploy/z-"+m.ID)
	}
	for _, file := range []string{"reactions", "returned"} {
		for _, m := range p.Masters {
			p.comesToHave(file, "deploy/z-"+m.ID, func() string { return p.notes(file, "deploy/") })
		}
		p.Want(file, strings.ReplaceAll(p.notes(file, "deploy/"), " web1", ""), strings.Join(tags, "\n"))
	}
	p.Want("reactions to the minion's start", p.notes("reactions", "salt/auth"), "salt/auth web1")
	p.Want("reactions to its arrival", p.notes("reactions", "salt/presence"), "salt/presence/change")
}

func (p *pair) reboot() {
	buses := []*lab.Events{p.a.ListenWithCopies(), p.b.ListenWithCopies()}
	var waits []*lab.Process
	for _, m := range p.Masters {
		wait := p.Daemon("orchestration", filepath.Join(m.Salt.Dir, "salt-run"), "-c", m.Dir, "-l", "info", "state.orchestrate", "wait")
		waits = append(waits, wait.Start())
		wait.Says("Executing state salt.wait_for_event")
	}
	p.web1.Daemon.Kill()
	for _, bus := range buses {
		p.Want("who is lost", string(bus.Await("salt/presence/change").Get("lost").JSON()), `["web1"]`)
	}
	p.Check(os.RemoveAll(filepath.Join(p.web1.Dir, "var", "run")))
	p.web1.Daemon.Start()
	for i, wait := range waits {
		p.Want("the exit status on "+p.Masters[i].ID, fmt.Sprint(wait.Wait()), "0")
	}
	p.comesToHave("the reactions", "salt/auth web1\nsalt/auth web1", func() string { return p.notes("reactions", "salt/auth") })
	p.web1.Call("forge.send", `{"cmd": "_mine_flush", "tag": "salt/minion/web1/start"}`) // that is no start
	p.a.AwaitPing(p.web1)
	p.Want("reactions to two starts", p.notes("reactions", "salt/auth"), "salt/auth web1\nsalt/auth web1")
	p.Want("reactions to the loss", p.notes("reactions", "salt/presence/change  web1"), "salt/presence/change  web1")
}

func (p *pair) once() {
	const written, skipped = `"written"`, `"Another master runs it."`
	tick := func(m *lab.Master, want string) {
		p.Helper()
		p.Want("a run on "+m.ID, labtest.Runner(m, "saltgate.once", "note.write", "tick"), want)
	}
	tick(p.a, written)
	tick(p.b, skipped)
	tick(p.b, written) // the next round, in which the other comes first
	tick(p.a, skipped)
	tick(p.b, written) // the other has gone
	p.Want("the runs", p.notes("ran", "tick"), "tick\ntick\ntick")
}
