package kinds

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

// TestHeartbeats has libzmq, in masters and a minion, drop any peer that is silent for 4 s.
func TestHeartbeats(t *testing.T) {
	dir, err := filepath.Abs("testdata")
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("PYTHONPATH", dir)
	t.Setenv("PYTHONDONTWRITEBYTECODE", "1")
	group{
		release: v3006,
		kinds:   []kind{{name: "ZMTP heartbeats from minion and masters", id: "beating", release: v3007}},
		after:   checkHeartbeats,
	}.run(
		t,
	)
}

func checkHeartbeats(s *side) {
	minion, master := s.subjects[0], s.masters[0]
	jobPorts := func() []string { return append(peers(s.Lab, minion.Port-1), peers(s.Lab, master.Port-1)...) }
	before := jobPorts()

	// Both request ports wait for this for twice the timeout.
	renders := s.Path("renders")
	s.SetPillar(labtest.Fleet, fmt.Sprintf("{%% do salt['cmd.shell']('echo >> %s; sleep 8') %%}\nsecret: slow\n", renders))
	got := minion.Call("pillar.get", "secret")
	// Each master renders a changed pillar once more, to target by it.
	if lines, _ := os.ReadFile(renders); got != `"slow"` || len(lines) > 1+len(s.masters) {
		s.Errorf("a slow pillar gave %s, and was rendered %d times", got, len(lines))
	}
	if after := jobPorts(); len(before) != 2 || !slices.Equal(before, after) {
		s.Errorf("the job ports had the peers %q, and then %q", before, after)
	}

	// That shows something only if a silent peer is dropped.
	minion.Shim.Signal(syscall.SIGSTOP)
	master.Bridge.Signal(syscall.SIGSTOP)
	s.Until("libzmq drops the frozen shim and bridge", func() error {
		now := jobPorts()
		return lab.Unless(!slices.ContainsFunc(before, func(peer string) bool { return slices.Contains(now, peer) }), "%q", now)
	})
}

// peers lists who has an established connection to a port of this host.
func peers(l *lab.Lab, port int) (found []string) {
	table, err := os.ReadFile("/proc/net/tcp")
	l.Check(err)
	for line := range strings.Lines(string(table)) {
		if f := strings.Fields(line); strings.HasSuffix(f[1], fmt.Sprintf(":%04X", port)) && f[3] == "01" {
			found = append(found, f[2])
		}
	}
	return found
}
