package shortcuts

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/salt"
)

const minions = 120

// pingAll returns the jid once each minion's return has come exactly once, and is in the ledger.
func (s site) pingAll(t *testing.T) string {
	t.Helper()
	events := s.master.Listen()
	jid := s.master.Async("*", "test.ping")
	s.Until("the ledger has every return", func() error {
		out := s.TryAdmin("jobs", jid, "--json").Out
		return lab.Unless(strings.Count(out, `"verdict": "returned"`) == minions, "%.300s", out)
	})
	// This one is fired after any repeat.
	_, err := s.simulated.Minions()[0].Ask(
		t.Context(),
		salt.Map{{Key: "cmd", Value: salt.Str("_minion_event")}, {Key: "tag", Value: salt.Str("end")}, {Key: "data", Value: salt.Nil()}},
	)
	s.Check(err)
	events.Await("end")
	s.Until(
		"the bus has every return",
		func() error { return lab.Unless(len(events.Tagged("salt/job/"+jid+"/ret/")) >= minions, "it has not") },
	)
	seen, shapes := map[string]int{}, map[string]int{}
	for _, data := range events.Tagged("salt/job/" + jid + "/ret/") {
		seen[data.Get("id").Text()]++
		var keys []string
		for _, f := range data.Without("tok", "ts") { // as the master's version has it
			keys = append(keys, f.Key)
		}
		slices.Sort(keys)
		shapes[strings.Join(keys, " ")]++
	}
	for _, m := range s.simulated.Minions() {
		if seen[m.ID()] != 1 {
			t.Errorf("the master had %d returns of %s", seen[m.ID()], m.ID())
		}
	}
	if len(shapes) != 1 {
		t.Errorf("the events differ in their fields: %v", shapes)
	}
	return jid
}

func (s site) batched() bool {
	_, err := os.Stat(filepath.Join(s.master.Dir, "cache", "syndics", "_saltgate"))
	return err == nil
}

// checkSaltShowsAll checks that Salt's own commands show every minion's return.
func (s site) checkSaltShowsAll(t *testing.T, jid string) {
	t.Helper()
	if out := s.master.Try("salt-run", "jobs.lookup_jid", jid).Out; strings.Count(out, "true") != minions {
		t.Errorf("the job cache has %.500s", out)
	}
	if got := s.master.Command("*", "test.ping"); len(got) != minions {
		t.Errorf("`salt` printed %d returns", len(got))
	}
}

func TestWaitingReturnsAreBatched(t *testing.T) {
	// Only a master with a job cache of its own is sent batches.
	const ownJobCache = "master_job_cache: multi_returner\nmulti_returner: [local_cache]\n"
	s := newSite(t, labtest.New(t), minions, ownJobCache)
	s.pingAll(t)
	jid := s.pingAll(t)
	if log := s.master.Bridge.Log(); !s.batched() || strings.Contains(log, "not batched") {
		t.Errorf("no batch was taken: %s", log)
	}
	if s.Real {
		s.checkSaltShowsAll(t, jid)
	}
}

func TestAMasterWithTheFleetsHistoryNeedsNoBatch(t *testing.T) {
	s := newSite(t, labtest.NewReal(t), minions, "")
	s.pingAll(t)
	jid := s.pingAll(t)
	if s.batched() {
		t.Error("there was a batch")
	}
	s.checkSaltShowsAll(t, jid)
}

func TestAMasterThatIgnoresABatchGetsEachReturnAlone(t *testing.T) {
	s := newSite(t, labtest.NewWithStandIns(t), minions, "syndic_returns: 0\n")
	s.pingAll(t)
	s.master.Bridge.Says("returns are not batched")
	s.Check(os.RemoveAll(filepath.Join(s.master.Dir, "cache", "syndics")))
	s.pingAll(t)
	if s.batched() {
		t.Error("it was sent another batch")
	}
}

func TestABatchThatFailsHalfWayLosesAndRepeatsNothing(t *testing.T) {
	s := newSite(t, labtest.NewWithStandIns(t), minions, "syndic_returns: 9\n")
	s.pingAll(t)
	if !s.batched() {
		t.Error("there was no batch")
	}
}

func TestNoShortcuts(t *testing.T) {
	s := newSite(t, labtest.NewWithStandIns(t), minions, "", "--no-shortcuts")
	s.pingAll(t)
	if s.batched() {
		t.Error("there was a batch")
	}
}
