// Package upgrade replaces running shims with good programs and bad ones.
package upgrade

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/minionshim"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

const crashes = "#!/bin/sh\nexit 3\n"

// host is a minion whose shim runs its own copy of the program, under no service manager.
type host struct {
	*lab.Minion
	lab     *lab.Lab
	program string
}

func addHost(l *lab.Lab, id string) host {
	h := host{l.NewMinion(labtest.Fleet, id, "").Join(), l, l.Path(id, "saltgate-shim")}
	l.Run("install", "-D", l.Shim, h.program)
	h.Shim.Args[0] = h.program
	h.Start()
	return h
}

func newSite(t *testing.T) (labtest.Scenario, *lab.Master, host) {
	l := labtest.Site(t, 1)
	h := addHost(l, "web1")
	l.Settle()
	return labtest.Scenario{Lab: l, Whole: t}, l.Masters[0], h
}

// goodProgram differs from the shim by bytes at its end, which nothing reads.
func goodProgram(l *lab.Lab, mark string) string {
	program, err := os.ReadFile(l.Shim)
	l.Check(err)
	return string(program) + mark
}

func sumOf(program string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(program))) }

func (h host) sum() string {
	sum, err := minionshim.SumOf(h.program)
	h.lab.Check(err)
	return sum
}

func (h host) upgrade(program string, flags ...string) []string {
	file := h.lab.Path("downloads", sumOf(program))
	h.lab.Write(file, program)
	return append([]string{h.lab.Shim, "upgrade", file, "--sha256", sumOf(program), "--dir", h.ShimDir}, flags...)
}

// wantProgram also checks that no candidate is left beside it.
func (h host) wantProgram(sum string) {
	h.lab.Helper()
	files, err := filepath.Glob(filepath.Join(filepath.Dir(h.program), "*"))
	if err != nil || len(files) != 1 || h.sum() != sum {
		h.lab.Errorf("the host has %q with the hash %s, want %s", files, h.sum(), sum)
	}
}

func (h host) awaitListed(rollBack string) {
	h.lab.Helper()
	h.lab.Until("the centre lists the upgrade's end", func() error {
		all := lab.Decode[[]admin.Minion](h.lab, h.lab.Admin("minions", "--json"))
		isShown := slices.ContainsFunc(all, func(m admin.Minion) bool {
			return m.ID == h.ID && m.State == "connected" && strings.Contains(m.RolledBack, rollBack) && (m.RolledBack == "") == (rollBack == "")
		})
		return lab.Unless(isShown, "%+v", all)
	})
}

func awaitFile(l *lab.Lab, path string) {
	l.Helper()
	l.Until(path+" exists", func() error { return lab.Unless(labtest.Read(path) != labtest.NoFile, "it does not") })
}

func TestABadProgramIsRolledBack(t *testing.T) {
	s, master, h := newSite(t)
	old := h.sum()
	for _, c := range []struct{ name, program, why string }{
		{"it crashes", crashes, "exit status 3"},
		{"it is for another system", "MZ\x90", "cannot be started"},
		{"it hangs", "#!/bin/sh\nexec sleep 100\n", "had not started"},
	} {
		s.Step(c.name, func() {
			labtest.Refused(s, s.Try(h.upgrade(c.program, "--deadline", "2s")...), c.why)
			h.wantProgram(old)
			h.awaitListed(c.why)
			master.AwaitPing(h.Minion)
		})
	}
	s.Step("it is not the file that was meant", func() {
		labtest.Refused(s, s.Try(h.upgrade(crashes, "--sha256", old[1:]+"0")...), "another SHA-256")
		h.wantProgram(old)
	})
	s.Step("the power fails during its trial", func() {
		began := s.Path("began")
		asking := s.Daemon("upgrade", h.upgrade("#!/bin/sh\ntouch "+began+"\nexec sleep 100\n")...).Start()
		awaitFile(s.Lab, began)
		asking.Kill()
		h.Shim.Kill()
		h.Shim.Start()
		h.awaitListed("restarted during its trial")
		h.wantProgram(old)
		master.AwaitPing(h.Minion)
	})
	s.Step("it reaches no bridge, and the outbox stays", func() {
		events := master.Listen()
		began, gate := s.Path("job"), s.Path("gate")
		jid := master.Async(h.ID, "cmd.run", fmt.Sprintf("sh -c 'touch %s; until [ -e %s ]; do sleep 0.1; done'", began, gate))
		awaitFile(s.Lab, began)
		master.Bridge.Kill()
		s.Write(gate, "")
		h.Await("holding the return", func(status minionshim.Status) bool { return status.OutboxMessages > 0 })
		labtest.Refused(s, s.Try(h.upgrade(goodProgram(s.Lab, "2"), "--deadline", "3s")...), "had not reached a bridge")
		h.wantProgram(old)
		master.Bridge.Start()
		events.Await("salt/job/" + jid + "/ret/")
	})
}

func TestAGoodProgramStaysAndNoJobIsLostOrRepeated(t *testing.T) {
	s, master, h := newSite(t)
	ledger := s.Path("ledger")
	var sent []string
	for _, program := range []string{goodProgram(s.Lab, "2"), crashes} {
		asking := s.Daemon("upgrade", h.upgrade(program)...).Start()
		for isFirst := true; isFirst || asking.Running(); isFirst = false {
			mark := fmt.Sprint("job", len(sent))
			master.Async(h.ID, "cmd.run", "sh -c 'echo "+mark+" >>"+ledger+"'")
			sent = append(sent, mark)
		}
		if isConfirmed := asking.Wait() == 0; isConfirmed != (program != crashes) {
			t.Fatal(asking.Log())
		}
	}
	slices.Sort(sent)
	s.Until("each job has run once", func() error {
		ran := slices.Sorted(strings.FieldsSeq(labtest.Read(ledger)))
		return lab.Unless(slices.Equal(ran, sent), "%d of %d: %q", len(ran), len(sent), ran)
	})
	h.wantProgram(sumOf(goodProgram(s.Lab, "2")))

	s.Step("by a job, which returns", func() {
		next := goodProgram(s.Lab, "3")
		command := strings.Join(h.upgrade(next), " ")
		s.WantIn("its return", master.Command("-t", "100", h.ID, "cmd.run", command)[h.ID], "The upgrade is confirmed")
		h.wantProgram(sumOf(next))
		h.awaitListed("")
		s.WantIn("a second run", s.Run(h.upgrade(next)...), "has that program already")
	})
	s.Step("the process that was started is still the shim", func() {
		running, err := minionshim.SumOf(fmt.Sprintf("/proc/%d/exe", h.Shim.PID()))
		s.Check(err)
		s.Want("its program", running, h.sum())
		h.Shim.Signal(syscall.SIGTERM)
		s.Want("its exit status", fmt.Sprint(h.Shim.Wait()), "0")
		labtest.Refused(s, s.Try(h.upgrade(crashes)...), "no running shim")
	})
}

func TestADropInOfTheFirstReleaseTurnsSaltsMonitorOff(t *testing.T) {
	s, _, h := newSite(t)
	dropIn := filepath.Join(h.Dir, "minion.d", "zz-saltgate.conf")
	current := labtest.Read(dropIn)
	released, _, _ := strings.Cut(current, "# With the monitor")
	s.Write(dropIn, released)
	s.Until("it is migrated", func() error {
		text := labtest.Read(dropIn)
		return lab.Unless(text == current && strings.HasSuffix(text, "zmq_monitor: False"), "it is %s", text)
	})
}
