package delivery

import (
	"maps"
	"slices"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestReturnsOfADeadMastersJobReachASurvivor(t *testing.T) {
	l := labtest.New(t)
	startEdge(l)
	doomed, survivor := l.AddMaster(), l.AddMaster()
	l.AddMinions("a", "b", "c")
	settle(l)
	bus := survivor.Listen()
	gate := l.Path("gate")
	jid := doomed.Async("*", "cmd.run", "until test -e "+gate+"; do sleep 0.2; done; echo orphan")
	awaitVerdicts(l, jid, "a delivered, b delivered, c delivered")
	doomed.Bridge.Kill()
	doomed.Daemon.Kill()
	awaitVerdicts(l, jid, "a delivered, b delivered, c delivered")
	l.Write(gate, "")

	awaitVerdicts(l, jid, "a returned 0, b returned 0, c returned 0")
	for _, m := range l.Minions {
		tag := "salt/job/" + jid + "/ret/" + m.ID
		if got := bus.Await(tag).Get("return").Text(); got != "orphan" || len(bus.Tagged(tag)) != 1 {
			t.Errorf("%s: the survivor fired %q", m.ID, bus.Tagged(tag))
		}
	}
	// Salt's job cache takes the first return for the job, and fails if that has no target.
	if first := bus.Await("salt/job/" + jid + "/ret/"); !slices.Equal(texts(first.Get("tgt")), []string{first.Get("id").Text()}) {
		t.Errorf("the first return is %q", first)
	}
	if l.Real { // stand-ins keep no job cache
		r := survivor.Try("salt-run", "jobs.lookup_jid", jid)
		if got := lab.Decode[map[string]string](l, r.Out); !maps.Equal(got, map[string]string{"a": "orphan", "b": "orphan", "c": "orphan"}) {
			t.Errorf("the survivor's job cache: %+v", r)
		}
	}
}
