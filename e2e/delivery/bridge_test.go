package delivery

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/minionshim"
)

// awaitOffered waits until every running shim knows whether m takes requests.
func awaitOffered(l *lab.Lab, m *lab.Master, offered bool) {
	l.Helper()
	for _, minion := range l.Minions {
		minion.Await(fmt.Sprintf("told that %s is ready: %t", m.ID, offered), func(s minionshim.Status) bool {
			return s.Connected && slices.Contains(s.Bridges, m.ID) == offered
		})
	}
}

func cordon(l *lab.Lab, m *lab.Master, on bool) {
	l.Helper()
	l.Run(l.Saltgate, map[bool]string{true: "cordon", false: "uncordon"}[on], "--dir", m.BridgeDir)
	awaitOffered(l, m, !on)
}

// pair is a minion that prefers one master, by region, and has another.
type pair struct {
	*lab.Lab
	near, far *lab.Master
	minion    *lab.Minion
}

func newPair(t *testing.T) pair {
	l := labtest.New(t)
	startEdge(l, "--region", "here")
	return pair{Lab: l, near: namedMaster(l), far: namedMaster(l)}
}

func (p *pair) start(nearFlags ...string) {
	p.Helper()
	p.far.Start("--region", "there")
	p.near.Start(append(nearFlags, "--region", "here")...)
	p.minion = addMinion(p.Lab, "m", "max_event_size: 134217728\n")
}

// startRelayed puts a relay between the near bridge and its master's request port.
func (p *pair) startRelayed(nearFlags ...string) *relay {
	p.Helper()
	port, config := p.Port(), p.Path("relayed")
	toMaster := startRelay(p.Lab, fmt.Sprint("127.0.0.1:", port), fmt.Sprint("127.0.0.1:", p.near.Port))
	own, err := os.ReadFile(filepath.Join(p.near.Dir, "master"))
	p.Check(err)
	p.Write(filepath.Join(config, "master"), fmt.Sprintf("%sret_port: %d\npublish_port: %d\n", own, port, p.near.Port-1))
	p.start(append(nearFlags, "--master-config", config)...)
	return toMaster
}

func (p *pair) askFar() {
	p.Helper()
	if got := pillarSource(p.Lab, p.minion); got != p.far.ID {
		p.Fatalf("the pillar came from %q", got)
	}
}

func (p *pair) awaitHeldBack(why string) {
	p.Helper()
	p.near.AwaitBridge("not ready: "+why, func(b admin.Bridge) bool { return b.Running && !b.Ready && strings.Contains(b.Why, why) })
	p.askFar()
}

func (p *pair) awaitBack() {
	p.Helper()
	awaitOffered(p.Lab, p.near, true)
	p.Until("requests go to the near master", func() error {
		got := pillarSource(p.Lab, p.minion)
		return lab.Unless(got == p.near.ID, "the pillar came from %q", got)
	})
}

func TestUnfitBridgeTakesNoRequests(t *testing.T) {
	p := newPair(t)
	l, ready := p.Lab, p.Path("ready")
	l.Write(ready, "")
	l.Write(filepath.Join(l.Files(labtest.Fleet), "top.sls"), "{}\n")
	l.Check(os.MkdirAll(l.Files("late"), 0o700))
	l.Write(filepath.Join(p.near.Dir, "master.d", "files.conf"), fmt.Sprintf("file_roots: {base: [%s]}\n", l.Files("late")))
	p.start("--ready-command", "test -e "+ready)

	awaitOffered(l, p.far, true)
	p.awaitHeldBack("lists no files")
	l.Write(filepath.Join(l.Files("late"), "top.sls"), "{}\n")
	p.awaitBack()
	settle(l)

	l.Check(os.Remove(ready))
	p.awaitHeldBack("--ready-command failed")
	l.Write(ready, "")
	p.awaitBack()

	cordon(l, p.near, true)
	p.awaitHeldBack("cordoned")
	p.near.Ping(p.minion) // its own jobs go on
	stop(l, p.near.Bridge)
	p.near.Bridge.Start()
	p.awaitHeldBack("cordoned")
	cordon(l, p.near, false)
	p.awaitBack()
}

func TestBridgeFollowsItsMaster(t *testing.T) {
	p := newPair(t)
	p.start()
	settle(p.Lab)
	p.awaitBack()

	t.Log("the master dies, and returns with a new key")
	p.near.Daemon.Kill()
	p.near.AwaitBridge("without a master", func(b admin.Bridge) bool { return b.Running && !b.MasterUp && !b.Ready })
	p.askFar()
	for _, name := range []string{"master.pem", "master.pub"} {
		p.Check(os.Remove(filepath.Join(p.near.Dir, "pki", name)))
	}
	p.near.Daemon.Start()
	p.awaitBack()
	p.near.Ping(p.minion)

	t.Log("the master hangs with a request under way")
	p.near.Daemon.Signal(syscall.SIGSTOP)
	started := time.Now()
	p.askFar()
	t.Logf("the peer answered it after %s", time.Since(started).Round(time.Second/10))
	p.near.AwaitBridge("without a master", func(b admin.Bridge) bool { return b.Running && !b.MasterUp && !b.Ready })
	p.near.Daemon.Signal(syscall.SIGCONT)
	awaitOffered(p.Lab, p.near, true)
	p.near.Ping(p.minion)
}

func TestBridgeDrains(t *testing.T) {
	p := newPair(t)
	toMaster := p.startRelayed("--drain", "2m")
	settle(p.Lab)
	p.awaitBack()

	filler := "x" + noise(1_000_000)
	p.SetPillar(p.near.ID, fmt.Sprintf("from: %s\nfiller: %s\n", p.near.ID, filler))
	toMaster.set(slow)
	before := toMaster.carried.Load()
	buses := []*lab.Events{p.near.Listen(), p.far.Listen()}
	p.near.Async("m", "pillar.items")
	p.Until("the master is answering", func() error { return lab.Unless(toMaster.carried.Load() > before+50_000, "it is not") })
	toMaster.set(silent)
	p.near.Bridge.Signal(syscall.SIGTERM)
	p.near.AwaitBridge("draining", func(b admin.Bridge) bool { return b.Running && !b.Ready })
	toMaster.set(sound)
	// The return may come after the bridge has gone, and then goes to the other master.
	var pillar salt.Value
	p.Until("the job has returned", func() error {
		for _, event := range slices.Concat(buses[0].Tagged("salt/job/"), buses[1].Tagged("salt/job/")) {
			if event.Get("fun").Text() == "pillar.items" && event.Get("return") != nil {
				pillar = event.Get("return")
			}
		}
		return lab.Unless(pillar != nil, "it has not")
	})
	if pillar.Get("from").Text() != p.near.ID || pillar.Get("filler").Text() != filler {
		t.Errorf("the bridge did not finish the request that it had: the pillar is %.100q", pillar)
	}
	if status := p.near.Bridge.Wait(); status != 0 {
		t.Errorf("the bridge ended with status %d", status)
	}
	p.askFar()
}
