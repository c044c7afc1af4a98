package delivery

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

func cold(b admin.Bridge) bool { return b.MasterUp && !b.Ready && !b.Warm }

func TestMineNeverComesFromAColdMaster(t *testing.T) {
	p := newPair(t)
	toMaster := p.startRelayed()
	settle(p.Lab)
	// A bulky mine takes long to seed over a slow line.
	p.Write(p.Path("ballast"), strings.Repeat("x", 7_000_000))
	p.minion.Call("mine.send", "ballast", "mine_function=file.read", p.Path("ballast"))
	p.minion.Call("mine.send", "who", "mine_function=test.echo", "me")
	whole := lab.Returns{"m": `{"m": "me"}`}
	awaitMine(p.Lab, p.minion, map[string]string{"m": "me"}, "*", "who")

	t.Log("the near master comes back empty, under the same bridge")
	p.near.Daemon.Kill()
	awaitOffered(p.Lab, p.near, false)
	for _, dir := range []string{"cache", "pki"} {
		p.Check(os.RemoveAll(filepath.Join(p.near.Dir, dir)))
	}
	toMaster.set(crawling)
	p.near.Daemon.Start()
	p.near.AwaitBridge("up but cold", cold)
	expect(p.Lab, p.far.Command("m", "mine.get", "*", "who"), whole)

	t.Log("the cold master's own job gets no part of the mine")
	p.Until("it has the minion's key again", func() error {
		_, err := os.Stat(p.near.KeyFile("m"))
		return err
	})
	bus := p.near.Listen()
	jid := p.near.Async("m", "mine.get", "*", "who")
	p.minion.Shim.Says("jid=" + jid)
	toMaster.set(sound)
	returns := func() []salt.Map { return bus.Tagged("salt/job/" + jid + "/ret/") }
	p.Until("it has returned", func() error { return lab.Unless(len(returns()) > 0, "it has not") })
	if got := returns()[0].Get("return"); got.Get("m").Text() != "me" {
		t.Errorf("it returned %q", got)
	}
}

func TestSeedingOutlastsARefusalAndANewKey(t *testing.T) {
	l := labtest.New(t)
	startEdge(l)
	old := l.AddMaster()
	for _, id := range []string{"good", "odd"} {
		addMinion(l, id, "mine_functions: {who: [mine_function: grains.get, id]}\n")
	}
	settle(l)
	asker, whole := l.Minions[0], map[string]string{"good": "good", "odd": "odd"}
	awaitMine(l, asker, whole, "*", "who")
	stop(l, old.Bridge)
	// What the old key signed is void, and no master is there yet to hear the new.
	l.Run(l.Shim, "rekey", "--dir", asker.ShimDir)

	fresh := l.NewMaster(labtest.Fleet)
	rejected := filepath.Join(fresh.Dir, "pki", "minions_rejected", "odd")
	l.Write(rejected, "left over\n")
	fresh.Start()
	fresh.AwaitBridge("warm", func(b admin.Bridge) bool { return b.Ready && b.Warm })
	awaitMine(l, asker, map[string]string{"good": "good"}, "*", "who")
	l.Check(os.Remove(rejected))
	awaitMine(l, asker, whole, "*", "who")
	if log := fresh.Bridge.Log(); strings.Contains(log, "forged") {
		t.Errorf("the bridge took the new key for an attack:\n%s", log)
	}
}
