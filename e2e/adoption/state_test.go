package adoption

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

// linger keeps a state run going long after the shim could have connected.
const linger = `include: [saltgate.adopt]
linger:
  cmd.run:
    - name: sleep 15
    - require: [service: saltgate-service]
`

// outcomes gives each state's, by id: "failed", "changed", "same" or, in a test
// run, "pending".
func (s *site) outcomes(returned string) map[string]string {
	s.Helper()
	type result struct {
		Result  *bool                      `json:"result"`
		Changes map[string]json.RawMessage `json:"changes"`
	}
	all := map[string]string{}
	for key, r := range lab.Decode[map[string]result](s.Lab, returned) {
		id := strings.Split(key, "_|-")[1]
		switch {
		case r.Result == nil:
			all[id] = "pending"
		case !*r.Result:
			all[id] = "failed"
		case len(r.Changes) > 0:
			all[id] = "changed"
		default:
			all[id] = "same"
		}
	}
	return all
}

// ran checks that the states which install and adopt all had one outcome.
func (s *site) ran(returned, want string) {
	s.Helper()
	got := s.outcomes(returned)
	for _, id := range []string{"saltgate-binary", "saltgate-unit", "saltgate-join", "saltgate-service"} {
		if got[id] != want {
			s.Fatalf("want %s %s, got %v from %s", id, want, got, returned)
		}
	}
}

// There is no systemd in the test: testdata/service.py takes the place of
// Salt's service module, and the test runs the unit's ExecStart.
func TestStateRollsAdoptionOut(t *testing.T) {
	s := newSite(t, labtest.NewReal(t), 1)
	served := s.Files(labtest.Fleet)
	s.Check(os.CopyFS(served, os.DirFS("../../deploy/salt")))
	s.Write(filepath.Join(served, "linger.sls"), linger)
	s.Write(s.Path("doubles", "modules", "service.py"), content("testdata", "service.py"))
	web := s.newHost("web", "module_dirs: ["+s.Path("doubles")+"]\n").accept()
	run := func(args ...string) string { return s.old.Command(append([]string{web.ID}, args...)...)[web.ID] }
	if got := run("service.is_double"); got != "true" {
		t.Fatalf("the minion would manage this machine's services: %s", got)
	}
	arch := lab.Decode[string](s.Lab, run("grains.get", "cpuarch"))
	s.Write(filepath.Join(served, "saltgate", "files", "saltgate-shim-"+arch), content(s.Shim))

	installed, units := filepath.Join(web.Dir, "local bin"), filepath.Join(web.Dir, "units")
	pillar := fmt.Sprintf(
		"saltgate:\n  binary: %s/saltgate-shim\n  unit_dir: %s\n  dir: %s\n  join_flags: [--listen, '127.0.0.1:%d', --restart-command, %q]\n",
		installed, units, web.ShimDir, web.Port, web.restartCommand(),
	)
	s.SetPillar(labtest.Fleet, pillar)
	s.ran(run("state.apply", "saltgate.adopt"), "failed")
	s.SetPillar(labtest.Fleet, pillar+fmt.Sprintf("  url: %s\n  root: %q\n", s.URL, s.root))
	s.ran(run("state.apply", "saltgate.adopt", "test=True"), "pending")
	if made := files(installed, units, web.ShimDir); len(made) > 0 {
		t.Errorf("a run with no URL, or a test run, made %q", slices.Collect(maps.Keys(made)))
	}

	var returned string
	var applying sync.WaitGroup
	defer applying.Wait()
	applying.Go(func() { returned = run("state.apply", "linger") })
	s.awaitFile(filepath.Join(web.Dir, "saltgate-shim.started"))
	start := regexp.MustCompile(`(?m)^ExecStart=(.*)$`).FindStringSubmatch(content(units, "saltgate-shim.service"))
	if start == nil {
		t.Fatal("the unit starts nothing")
	}
	web.Shim.Args = []string{"sh", "-c", "exec " + start[1]}
	web.Shim.Start()
	web.serveRestart()
	applying.Wait()
	s.ran(returned, "changed")
	web.awaitAdopted()

	s.ran(run("state.apply", "saltgate.adopt"), "same")
	s.ran(run("state.apply", "saltgate.adopt", "test=True"), "same")

	// The unit's condition must hold while adopted, and not after leaving.
	condition := regexp.MustCompile(`(?m)^ConditionPathExists=(.*)$`).FindStringSubmatch(content(units, "saltgate-shim.service"))
	if condition == nil || content(condition[1]) == absent {
		t.Fatalf("the unit would not start: %q", condition)
	}
	leave := web.startLeave()
	web.serveRestart()
	s.exits(leave)
	web.awaitDirect(true)
	if content(condition[1]) != absent {
		t.Error("the unit would start again after leave")
	}
}
