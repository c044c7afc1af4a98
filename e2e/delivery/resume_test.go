package delivery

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
	"github.com/saltgate/saltgate/minionshim"
)

// diary is a file to which each job adds a line.
type diary struct {
	*lab.Lab
	master *lab.Master
	minion *lab.Minion
	line   *relay
	lines  map[string]string // by jid
	due    []string          // the jids that must run, in order
}

func newDiary(t *testing.T) *diary {
	l := labtest.New(t)
	d := &diary{Lab: l, line: startEdge(l), master: l.AddMaster(), lines: map[string]string{}}
	d.minion = l.NewMinion(labtest.Fleet, "m", "").Join()
	d.minion.Daemon.Args = append(d.minion.Daemon.Args, "-l", "info")
	d.minion.Start()
	l.Write(l.Path("diary"), "")
	settle(l)
	d.setExpiry(10 * time.Minute)
	return d
}

// setExpiry returns once the bridge uses it.
func (d *diary) setExpiry(expiry time.Duration) {
	d.Helper()
	d.Admin("ca", "fleet", "--job-expiry", expiry.String())
	d.Until("the bridge uses the new expiry", func() error {
		j := job(d.Lab, d.master.Async("m", "test.ping"))
		return lab.Unless(j.Expires.Sub(j.Issued) == expiry, "%+v", j)
	})
}

// publish sends a job that must never run.
func (d *diary) publish() string {
	d.Helper()
	text := fmt.Sprint("line", len(d.lines))
	jid := d.master.Async("m", "file.append", d.Path("diary"), text)
	d.lines[jid] = text
	return jid
}

// add sends jobs that must run, and returns the last.
func (d *diary) add(jobs int) string {
	d.Helper()
	for range jobs {
		d.due = append(d.due, d.publish())
	}
	return d.due[len(d.due)-1]
}

var executing = regexp.MustCompile(`Executing command file\.append with jid (\d+)`)

// check takes the order from the minion's log, since a minion runs jobs side by side.
func (d *diary) check() {
	d.Helper()
	var want, begun []string
	for _, jid := range d.due {
		awaitVerdicts(d.Lab, jid, "m returned 0")
		want = append(want, d.lines[jid])
	}
	for _, match := range executing.FindAllStringSubmatch(d.minion.Daemon.Log(), -1) {
		begun = append(begun, match[1])
	}
	text, err := os.ReadFile(d.Path("diary"))
	d.Check(err)
	if !slices.Equal(begun, d.due) || !slices.Equal(sorted(strings.Fields(string(text))...), sorted(want...)) {
		d.Fatalf("the minion began %q and wrote %q, want %q and %q", begun, text, d.due, want)
	}
}

func (d *diary) stopMinion() {
	d.Helper()
	d.minion.Daemon.Stop()
	d.minion.Await("without its minion", func(s minionshim.Status) bool { return !s.MinionConnected })
}

func (d *diary) awaitHeld(jobs int) {
	d.Helper()
	d.minion.Await(fmt.Sprint("holding ", jobs), func(s minionshim.Status) bool { return s.WaitingJobs == jobs })
}

func TestMissedJobsArriveInOrderAndOnce(t *testing.T) {
	d := newDiary(t)
	shim := d.minion.Shim

	t.Log("the shim is stopped")
	stop(d.Lab, shim)
	awaitVerdicts(d.Lab, d.add(3), "m waiting")
	shim.Start()
	d.check()

	t.Log("the shim is cut off, and its gateway is replaced meanwhile")
	d.line.set(cut)
	d.minion.Await("offline", offline)
	awaitVerdicts(d.Lab, d.add(3), "m waiting")
	d.Gateways[0].Kill()
	d.Gateways[0].Start()
	d.Gateways[0].AwaitReady()
	d.line.set(sound)
	d.check()

	t.Log("the shim is killed under a running minion")
	shim.Kill()
	d.add(1)
	shim.Start()
	d.add(2)
	d.check()

	t.Log("the minion restarts, and the shim too while it holds the jobs")
	d.stopMinion()
	awaitVerdicts(d.Lab, d.add(3), "m waiting")
	d.awaitHeld(3)
	d.minion.Call("test.sleep", "1") // it opens the job port too, and must not be taken for the minion
	shim.Kill()
	shim.Start()
	d.awaitHeld(3)
	d.minion.Daemon.Start()
	d.check()

	// Real Salt drops some of the jobs that reach it as it signs in.
	t.Log("several jobs wait for a shim that the minion must sign in to again")
	shim.Kill()
	d.add(4)
	shim.Start()
	d.check()
}

func TestExpiredAndCancelledJobsNeverRun(t *testing.T) {
	d := newDiary(t)
	verdicts := map[string]string{}
	await := func(jid, want string) {
		t.Helper()
		verdicts[jid] = want
		awaitVerdicts(d.Lab, jid, want)
	}
	cancel := func(jid string) {
		t.Helper()
		awaitVerdicts(d.Lab, jid, "m waiting")
		d.Admin("jobs", "cancel", jid)
		await(jid, "m cancelled")
	}
	await(d.master.Async("m", "file.read", d.Path("missing")), "m returned 1")
	done := d.add(1)
	d.check()
	d.Admin("jobs", "cancel", done)
	await(done, "m returned 0")

	t.Log("the jobs wait in the shim")
	d.stopMinion()
	held := d.publish()
	d.awaitHeld(1)
	cancel(held)
	d.awaitHeld(0)
	d.setExpiry(2 * time.Second)
	await(d.publish(), "m expired")

	t.Log("the jobs wait in the queue")
	stop(d.Lab, d.minion.Shim)
	late := d.publish()
	await(late, "m expired")
	labtest.Refused(t, d.TryAdmin("jobs", "cancel", late), "has expired")
	d.setExpiry(10 * time.Minute)
	cancel(d.publish())
	d.add(1)
	d.minion.Start()
	d.check()

	t.Log("the verdicts outlast the master and its bridge")
	await(d.master.Async("m", "test.sleep", "600"), "m delivered")
	stop(d.Lab, d.minion.Shim)
	await(d.publish(), "m waiting")
	d.master.Bridge.Kill()
	d.master.Daemon.Kill()
	for jid, want := range verdicts {
		awaitVerdicts(d.Lab, jid, want)
	}
	labtest.Refused(t, d.TryAdmin("jobs", "20200101000000000000"), "no job has the jid")
}

func TestCrashAtHandOverIsUnknown(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	startEdge(l)
	master, m := l.AddMaster(), addMinion(l, "m", "")
	settle(l)
	bus := master.Listen()

	// The socket of a minion that does not read has no room for this job, so the hand-over stalls.
	gate := l.Path("gate")
	stall := master.Async("m", "standin.stall", gate)
	withArgument(l, master, strings.Repeat("x", 12<<20), "--async", "m", "test.echo")
	var jid string
	l.Until("the shim begins to hand it over", func() error {
		for _, data := range bus.Tagged("salt/job/") {
			jid = data.Get("jid").Text()
		}
		journal, err := os.ReadFile(filepath.Join(m.ShimDir, "jobs.log"))
		return lab.Unless(jid != "" && jid != stall && strings.Contains(string(journal), jid), "the journal lacks %q: %v", jid, err)
	})
	m.Shim.Kill()
	l.Write(gate, "")
	m.Shim.Start()
	awaitVerdicts(l, jid, "m unknown")
	master.Ping(m)
	if returns := bus.Tagged("salt/job/" + jid + "/ret/"); len(returns) > 0 {
		t.Error("the job was handed over again")
	}
}
