//go:build linux

package accidents

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/minionshim"
)

func dropInOf(m *lab.Minion) string { return filepath.Join(m.Dir, "minion.d", "zz-saltgate.conf") }

func fullHost(s *site) {
	dir, gate := cacheOf(s.web1.Dir), s.Path(s.newID("gate"))
	// Its return is larger than anything that the reserve gives up.
	waiting := s.a.Async("web1", "cmd.run", "sh -c 'until [ -e "+gate+" ]; do sleep 0.1; done; seq 100000'")
	s.awaitVerdict(waiting, "web1", "delivered")
	keptInMemory := s.saysAnew(s.web1.Shim, "outbox entry is kept in memory")
	s.Fill(dir)
	s.shows("its disk is full", "minions")
	s.Write(gate, "")
	keptInMemory()
	s.awaitVerdict(waiting, "web1", "returned")

	s.web1.Shim.Kill()
	filler := s.Fill(dir)
	s.web1.Shim.Start()
	s.awaitVerdict(s.a.Async("web1", "cmd.run", "rm "+filler), "web1", "returned")
	if _, err := os.Stat(filler); err == nil {
		s.Errorf("the job has not made room")
	}
}

func powerCutOnAHost(s *site) {
	m := s.web2
	m.Shim.Kill()
	m.Shim.Start() // which makes the spare copies of what is new
	s.awaitAll()
	before, mended := s.Admin("ca", "inspect", m.ID), s.saysAnew(m.Shim, "an empty state file")
	m.Shim.Kill()
	s.empty(m.ShimDir, "*.json", "*.pem", "manifest", "jobs.log")
	s.empty(m.Dir, "minion.d/zz-saltgate.conf")
	m.Shim.Start()
	mended()
	s.awaitAll()
	if after := s.Admin("ca", "inspect", m.ID); after != before {
		s.Errorf("its identity was\n%s\nand is\n%s", before, after)
	}

	keyless := s.Path(s.newID("keyless"))
	s.Check(os.CopyFS(keyless, os.DirFS(m.ShimDir)))
	s.empty(keyless, "key.pem", "spare/key.pem")
	labtest.Refused(s.T, s.Try(s.Shim, "run", "--dir", keyless), "is unusable")
}

func snapshot(s *site) {
	m, saved, ran := s.web2, s.Path(s.newID("snapshot")), s.Path(s.newID("ran"))
	m.Shim.Signal(syscall.SIGSTOP)
	s.Check(os.CopyFS(saved, os.DirFS(m.ShimDir)))
	m.Shim.Signal(syscall.SIGCONT)
	var jids []string
	for i := range 5 {
		jids = append(jids, s.a.Async(m.ID, "cmd.run", fmt.Sprint("echo ", i, " >>", ran)))
	}
	for _, jid := range jids {
		s.awaitVerdict(jid, m.ID, "returned")
	}

	m.Shim.Kill()
	m.Daemon.Kill()
	s.Check(os.RemoveAll(m.ShimDir))
	s.Check(os.Rename(saved, m.ShimDir))
	missed := s.a.Async(m.ID, "cmd.run", "echo missed >>"+ran)
	told := s.saysAnew(m.Shim, "the centre says that it has run here")
	m.Shim.Start()
	s.restartDaemon(m)
	s.awaitVerdict(missed, m.ID, "returned")
	told()
	if got := slices.Sorted(slices.Values(lines(ran))); !slices.Equal(got, []string{"0", "1", "2", "3", "4", "missed"}) {
		s.Errorf("the jobs that ran are %q", got)
	}
}

func clone(s *site) {
	id, ran := s.newID("image"), s.Path(s.newID("ran"))
	original, copied := s.newHost(id).Join(), s.newHost(id)
	s.Check(os.CopyFS(copied.ShimDir, os.DirFS(original.ShimDir)))
	s.Run(copied.JoinCommand()...)
	original.Start()
	s.a.AwaitPing(original)
	since := original.Status().Since
	copied.Start()
	copied.Await("up", func(now minionshim.Status) bool { return now.MinionConnected })
	s.Until("both addresses are named", func() error {
		all := lab.Decode[[]admin.Minion](s.Lab, s.Admin("minions", "--json"))
		return lab.Unless(slices.ContainsFunc(all, func(m admin.Minion) bool { return m.ID == id && len(m.Clones) == 2 }), "%+v", all)
	})
	s.shows("CLONED: 127.0.0.1 127.0.0.1; jobs go to", "minions")
	copied.Shim.Says("gets no jobs")
	for i := range 3 {
		s.awaitVerdict(s.Masters[i%2].Async(id, "cmd.run", fmt.Sprint("echo ", i, " >>", ran)), id, "returned")
	}
	if strings.Contains(copied.Shim.Log(), "job delivered") || !original.Status().Since.Equal(since) {
		s.Errorf("the copy was given a job, or has cut the original off")
	}

	for _, g := range s.Gateways[:2] { // a move does not cost the original its place
		g.Stop()
		g.Start()
		g.AwaitReady()
	}
	s.a.AwaitPing(original)
	if strings.Contains(copied.Shim.Log(), "job delivered") {
		s.Errorf("the copy has taken over as the gateways were restarted")
	}

	original.Shim.Kill()
	s.a.AwaitPing(copied)
	if got := lines(ran); len(got) != 3 {
		s.Errorf("the jobs that ran are %q", got)
	}

	copied.Shim.Stop()
	copied.Daemon.Kill()
	original.Shim.Start()
	for _, command := range s.manual("A host was cloned") {
		s.Run(copied.WithSalt(slices.Concat([]string{s.Shim}, command[1:], []string{"--dir", copied.ShimDir}))...)
	}
	copied.ID = s.newID("own")
	copied.Join().Shim.Start()
	s.restartDaemon(copied)
	s.awaitAll(original, copied)

	original.Shim.Stop()
	original.Daemon.Kill()
	s.Run(original.WithSalt([]string{s.Shim, "reset", "--dir", original.ShimDir})...)
	s.awaitStanding(id, "revoked")
	if keys := s.Run("find", original.ShimDir, original.Dir, "-name", "*.pem", "!", "-name", "root.pem"); keys != "" {
		s.Errorf("an image would have these keys:\n%s", keys)
	}
	s.retire(copied)
}

func rebuiltHost(s *site) {
	old := s.newHost(s.newID("db")).Join()
	old.Shim.Start()
	old.Await("connected", func(now minionshim.Status) bool { return now.Connected })
	s.awaitList(s.a, old.ID, "minions")
	old.Shim.Kill()
	s.saltKey(s.a, "-d", old.ID)
	s.awaitStanding(old.ID, "suspended")
	s.awaitList(s.b, old.ID, "")

	rebuilt := s.newHost(old.ID).Join().Start()
	old.Shim.Start()
	s.awaitCut(old, "not-on-roster")
	s.awaitAll(rebuilt)
	labtest.Refused(s.T, s.Try(s.Shim, "rekey", "--dir", old.ShimDir), "with another key")
	s.awaitList(s.a, old.ID, "minions")
	s.retire(old, rebuilt)
}

func deletedHostComesBack(s *site) {
	m := s.newHost(s.newID("db")).Join().Start()
	s.awaitAll(m)
	m.Shim.Kill()
	s.saltKey(s.a, "-d", m.ID)
	s.awaitStanding(m.ID, "suspended")
	m.Shim.Start()
	s.awaitCut(m, "suspended")
	s.awaitList(s.a, m.ID, "minions_pre")
	s.awaitList(s.b, m.ID, "minions_pre")
	s.saltKey(s.b, "-a", m.ID)
	s.awaitAll(m)
	s.awaitList(s.a, m.ID, "minions")
	s.retire(m)
}

func cleanedDropIn(s *site) {
	m := s.web2
	before, err := os.ReadFile(dropInOf(m))
	s.Check(err)
	s.a.Async(m.ID, "cmd.run", "rm -r "+filepath.Dir(dropInOf(m)))
	s.shows("and the shim put it back", "minions")
	s.becomes("the drop-in", string(before), func() string {
		now, _ := os.ReadFile(dropInOf(m))
		return string(now)
	})
}

// obeyRestart restarts a minion once its shim has asked for that, as a service manager would.
func (s *site) obeyRestart(m *lab.Minion) {
	s.Helper()
	s.Until("the shim restarts its minion", func() error { return os.Remove(m.Dir + ".restart") })
	s.restartDaemon(m)
}

// startWithNoShim returns once the minion has read its files.
func (s *site) startWithNoShim(m *lab.Minion) {
	s.Helper()
	m.Daemon.Start()
	s.Until("the minion has made its key", func() error {
		_, err := os.Stat(filepath.Join(m.Dir, "pki", "minion.pem"))
		return err
	})
}

func restartedWithNoDropIn(s *site) {
	m := s.newHost(s.newID("formula")).Join()
	s.Check(os.Remove(dropInOf(m)))
	s.Write(filepath.Join(m.Dir, "minion.d", "f_defaults.conf"), "master: 127.0.0.1\nmaster_port: 9\nmaster_tries: -1\nlog_level: info\n")
	s.startWithNoShim(m)
	m.Shim.Start()
	s.obeyRestart(m)
	s.awaitAll(m)
	s.retire(m)
}

// joinedOn is the upgrade of a shim whose minion is on another transport.
func joinedOn(transport string) func(*site) {
	return func(s *site) {
		if !s.Real {
			s.Logf("only real Salt has that transport")
			return
		}
		m := s.newHost(s.newID(transport)).Use(labtest.NeedLine(s.t, "3008")).Join()
		text, err := os.ReadFile(dropInOf(m))
		s.Check(err)
		s.Write(filepath.Join(m.Dir, "minion.d", "old.conf"), "transport: "+transport+"\n")
		s.Write(dropInOf(m), strings.Replace(string(text), "transport: zeromq\n", "", 1)) // as the first release wrote it
		s.startWithNoShim(m)
		for range 2 {
			m.Shim.Start()
			s.Until("the minion is back", func() error {
				if err := os.Remove(m.Dir + ".restart"); err == nil {
					s.restartDaemon(m)
				}
				r := s.Try(s.Shim, "status", "--dir", m.ShimDir, "--json")
				return lab.Unless(strings.Contains(r.Out, `"minion_connected": true`), "%+v", r)
			})
			s.a.AwaitPing(m)
			m.Shim.Stop()
		}
		m.Shim.Says("the minion uses zeromq from its next start")
		s.retire(m)
	}
}

func wrongClocks(s *site) {
	const day = 24 * time.Hour
	shim, err := s.shiftedShim()
	s.Check(err)
	m := s.newHost(s.newID("clock"))
	usual := m.Shim.Args[1:]
	shiftedBy := func(d time.Duration) []string { return []string{"env", "CLOCK_SHIFT=" + d.String(), shim} }
	join := m.JoinCommand("--token", s.Token("--id", m.ID))
	s.Run(slices.Concat(join[:2], shiftedBy(365*day), join[3:])...)
	m.Daemon.Start()
	for _, shift := range []time.Duration{90 * time.Second, 250 * time.Second, -4 * time.Minute, day, -day, 365 * day, -365 * day} {
		m.Shim.Kill()
		m.Shim.Args = slices.Concat(shiftedBy(shift), usual)
		m.Shim.Start()
		s.awaitVerdict(s.a.Async(m.ID, "test.ping"), m.ID, "returned")
		s.Until("the centre shows the skew", func() error {
			all := lab.Decode[[]admin.Minion](s.Lab, s.Admin("minions", "--json"))
			isShown := func(one admin.Minion) bool {
				return one.ID == m.ID && (time.Duration(one.Skew)*time.Second-shift).Abs() < 5*time.Second
			}
			return lab.Unless(slices.ContainsFunc(all, isShown), "%+v", all)
		})
	}

	// A job waits in a shim that is a year behind, until after its expiry.
	m.Daemon.Kill()
	m.Await("alone", func(now minionshim.Status) bool { return !now.MinionConnected })
	s.Admin("ca", "fleet", "default", "--job-expiry", "5s")
	s.shows(`"job_expiry_seconds": 5`, "ca", "fleet", "--json")
	late := s.a.Async(m.ID, "test.ping")
	s.Admin("ca", "fleet", "default", "--job-expiry", "1m")
	m.Shim.Says("it has expired")
	s.awaitVerdict(late, m.ID, "expired")
	s.retire(m)
}
