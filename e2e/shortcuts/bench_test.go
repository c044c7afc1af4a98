package shortcuts

import (
	"strings"
	"testing"

	"github.com/saltgate/saltgate/cmd/saltgate/loadgen"
	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestAnOperatorsBenchCleansUpAfterItself(t *testing.T) {
	l := labtest.Site(t, 1, "web1")
	l.Admin("fleets", "create", "bench")
	l.Admin("ca", "fleet", "bench", "--max-enrolments-per-second", "1") // after a burst of ten, it must wait
	r := l.TryAdmin("bench", "--minions", "20", "--json")
	var stages []string
	for _, s := range lab.Decode[loadgen.Outcome](l, r.Out).Stages {
		stages = append(stages, s.Name)
		if s.Done != 20 {
			t.Errorf("%+v", s)
		}
	}
	got := strings.Join(stages, " ")
	if r.Status != 0 || got != "enrol connect remove" || !strings.Contains(r.Err, "has no master") ||
		!strings.Contains(r.Err, "20/20") {
		t.Errorf("in a fleet of its own: %+v", r)
	}

	for range 2 { // the second has the ids of the first
		held := l.Daemon("bench", l.Saltgate, "bench", "--dir", l.CADir, "--minions", "5", "--fleet", labtest.Fleet, "--hold", "1h").Start()
		held.Says("request ")
		l.Until("the master's ping is answered by all", func() error {
			got := l.Masters[0].Command("*", "test.ping")
			return lab.Unless(len(got) == 6, "%v", got)
		})
		if status := held.Stop(); status != 0 || !strings.Contains(held.Log(), "remove   5 of 5") {
			t.Errorf("it ended with %d: %s", status, held.Log())
		}
		if out := l.Admin("minions"); strings.Contains(out, "saltgate-bench") {
			t.Errorf("it left %s", out)
		}
	}
	labtest.Refused(t, l.TryAdmin("bench", "--minions", "0"), "cannot simulate")
}
