package kinds

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
)

// TestSyndic runs one lower master, first under a stock master and then behind a shim.
func TestSyndic(t *testing.T) {
	l, release := realLab(t, v3007)
	writeFiles(l)
	const upper = "order_masters: True\nsyndic_wait: 5\n"
	top := newMaster(l, release, upper+"auto_accept: True\n")
	lower := newMaster(l, release, fmt.Sprintf("auto_accept: True\nsyndic_master: 127.0.0.1\nsyndic_master_port: %d\n", top.Port))
	if l.MasterUser != "" {
		lower.Configure("user: root\n") // salt-syndic runs as this user, and shares the key of a minion that runs as root
	}
	leaf := newMinion(l, release, "leaf", "id: leaf\nmaster: 127.0.0.1\n"+direct(lower.Port))

	// salt-syndic reads the master's file and the minion's from one directory.
	hub := newMinion(l, release, "hub", "id: hub\nmaster: 127.0.0.1\n"+direct(top.Port))
	config, err := os.ReadFile(filepath.Join(hub.Dir, "minion"))
	l.Check(err)
	l.Write(
		filepath.Join(lower.Dir, "minion"),
		strings.NewReplacer(hub.Dir, lower.Dir, ": /pki", ": /minion-pki", ": /cache", ": /minion-cache").Replace(string(config)),
	)
	hub.Dir, hub.Daemon.Args[2] = lower.Dir, lower.Dir
	syndic := l.Daemon("syndic", filepath.Join(release.Dir, "salt-syndic"), "-c", lower.Dir, "-l", "warning")

	run := func(masters ...*lab.Master) *side {
		s := &side{Lab: l, masters: masters, subjects: []*subject{{Minion: hub}, {Minion: leaf}}}
		s.listen()
		hub.Daemon.Start()
		s.awaitEvent("salt/minion/hub/start") // by now it has made the key that both use
		syndic.Start()
		s.awaitEvent("salt/syndic/hub/start")
		s.exercise()
		checkUpperMasters(s)
		s.restartShims()
		hub.Daemon.Kill()
		syndic.Kill()
		return s
	}
	top.Daemon.Start()
	lower.Daemon.Start()
	below := lower.Listen()
	leaf.Daemon.Start()
	below.Await("salt/minion/leaf/start")
	stock := run(top)
	top.Daemon.Kill()

	masters := []*lab.Master{newMaster(l, release, upper).Start(), newMaster(l, release, upper).Start()}
	if r := hub.TryJoin("--token", l.Token("--mandate", "syndic")); r.Status != 0 {
		t.Fatal(r.Err)
	}
	l.Settle()
	hub.Shim.Start()
	through := run(masters...)
	failed := t.Failed()
	for i, kind := range []string{"a syndic's own minion", "a minion below a syndic"} {
		result := compare(l, stock.subjects[i], through.subjects[i])
		if failed {
			result = "FAILS"
		}
		report(l, kind, release, release, result)
	}
}

// checkUpperMasters looks at what `salt` prints, the job cache, and the syndic's tag.
func checkUpperMasters(s *side) {
	s.Helper()
	want := lab.Returns{"hub": "true", "leaf": "true"}
	for i, m := range s.masters {
		target := [][]string{{"*"}, {"-L", "hub,leaf"}}[i]
		if got := m.Command(append(target, "-t", "30", "test.ping")...); !maps.Equal(got, want) {
			s.Errorf("on %s, salt %q printed %v", m.ID, target, got)
		}
		jid := s.job(ping, []int{i}, "*", "test.ping")
		if r := m.Try("salt-run", "jobs.lookup_jid", jid); !strings.Contains(r.Out, `"leaf": true`) || !strings.Contains(r.Out, `"hub": true`) {
			s.Errorf("the job cache of %s has %+v", m.ID, r)
		}
	}
	s.awaitEvent("syndic/hub/myco/hello")
}
