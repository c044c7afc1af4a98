package upgrade

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestARolloutStopsAtTheFirstRollBack(t *testing.T) {
	labtest.NeedLong(t)
	l := labtest.NewReal(t)
	l.StartCA()
	l.Populate(2)
	hosts := []host{addHost(l, "web1"), addHost(l, "web2"), addHost(l, "web3")}
	l.Settle()
	l.Masters[0].AwaitPing(l.Minions...)
	served := l.Files(labtest.Fleet)
	l.Check(os.CopyFS(served, os.DirFS("../../deploy/salt")))
	dirs := "minion_dirs:\n"
	for _, h := range hosts {
		dirs += "  " + h.ID + ": " + h.ShimDir + "\n"
	}
	l.SetPillar(labtest.Fleet, "{% load_yaml as lab %}\n"+dirs+"{% endload %}\n"+
		"saltgate:\n  binary: "+l.Shim+"\n  dir: {{ lab.minion_dirs.get(grains.id) }}\n")
	rollOut := func(master *lab.Master, name, program string) lab.Result {
		l.Write(filepath.Join(served, name), program)
		const settings = `pillar={"rollout": {"batch": 1, "source": "salt://`
		return master.Try("salt-run", "state.orchestrate", "saltgate.rollout", settings+name+`"}}`)
	}

	good := goodProgram(l, "2")
	if r := rollOut(l.Masters[0], "good", good); r.Status != 0 {
		t.Fatalf("%+v", r)
	}
	// Each host has a job that ends while nobody takes its return.
	events, began := l.Masters[0].ListenWithCopies(), l.Path("began")
	jid := l.Masters[0].Async("*", "cmd.run", "sh -c 'until [ -e "+began+" ]; do sleep 0.1; done'")
	r := rollOut(l.Masters[1], "hangs", "#!/bin/sh\ntouch "+began+"\nexec sleep 100\n")
	for _, h := range hosts {
		events.Await("salt/job/" + jid + "/ret/" + h.ID)
	}
	tried := 0
	for _, h := range hosts {
		h.wantProgram(sumOf(good))
		if s := h.Status(); s.RolledBack != "" || s.Upgrading {
			tried++
		}
	}
	if r.Status == 0 || tried != 1 {
		t.Errorf("%d hosts have tried the bad program: %+v", tried, r)
	}
	l.Masters[0].Ping(l.Minions...)
}
