//go:build linux

// Package accidents holds Saltgate to one rule: once the cause is gone, everything recovers with no hand on any minion,
// and meanwhile the operator is told the cause.
package accidents

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/minionshim"
)

func TestMain(m *testing.M) {
	os.Exit(labtest.MainInNamespaces(m, "ip link set lo up", "mount -t tmpfs tmpfs /mnt"))
}

// site is an installation with two masters. The centre, the first master's cache and web1 each have a small disk.
type site struct {
	*lab.Lab
	t          *testing.T
	a, b       *lab.Master
	web1, web2 *lab.Minion
	hosts      int

	shiftedShim func() (string, error)
	// beforeLedgerIsLost lets a test judge the jobs so far.
	beforeLedgerIsLost func()
}

func newSite(t *testing.T, l *lab.Lab) *site {
	if labtest.NoNamespaces != "" {
		labtest.Skip(t, labtest.NoNamespaces)
	}
	s := &site{Lab: l, t: t, beforeLedgerIsLost: func() {}}
	s.shiftedShim = sync.OnceValues(func() (string, error) { return lab.BuildShiftedShim(t.TempDir()) })
	s.Mount(s.CADir, "1g")
	s.StartCA()
	s.Proxy(s.URL, s.AddGateway("--plain-http"), s.AddGateway("--plain-http"))
	s.a, s.b = s.NewMaster(labtest.Fleet), s.NewMaster(labtest.Fleet)
	s.Mount(cacheOf(s.a.Dir), "128m")
	s.a.Start()
	s.b.Start()
	s.web1, s.web2 = s.newHost("web1"), s.newHost("web2")
	s.Mount(cacheOf(s.web1.Dir), "32m")
	s.Check(os.Mkdir(filepath.Join(cacheOf(s.web1.Dir), "shim"), 0o700))
	s.Check(os.Symlink(filepath.Join(cacheOf(s.web1.Dir), "shim"), s.web1.ShimDir))
	s.web1.Join().Start()
	s.web2.Join().Start()
	s.awaitAll()
	return s
}

func cacheOf(root string) string { return filepath.Join(root, "cache") }

// newHost configures a minion whose shim asks for a restart by writing a file.
func (s *site) newHost(id string) *lab.Minion {
	m := s.NewMinion(labtest.Fleet, id, "")
	m.Shim.Args = append(m.Shim.Args, "--restart-command", "touch "+m.Dir+".restart")
	return m
}

// newID returns one that no other accident has used.
func (s *site) newID(kind string) string {
	s.hosts++
	return fmt.Sprint(kind, s.hosts)
}

// retire takes a host away for good.
func (s *site) retire(hosts ...*lab.Minion) {
	for _, m := range hosts {
		m.Daemon.Kill()
		m.Shim.Kill()
		s.TryAdmin("ca", "revoke", m.ID)
	}
}

// awaitAll waits until both masters can command web1, web2 and any others.
func (s *site) awaitAll(others ...*lab.Minion) {
	s.Helper()
	for _, m := range s.Masters {
		m.AwaitBridge("ready", func(b admin.Bridge) bool { return b.Ready })
		m.AwaitPing(append(others, s.web1, s.web2)...)
	}
}

// restartDaemon runs a minion again. Salt takes a killed one that nobody has reaped yet for a running one.
func (s *site) restartDaemon(m *lab.Minion) {
	m.Daemon.Kill()
	s.Check(os.RemoveAll(filepath.Join(m.Dir, "var", "run")))
	m.Daemon.Start()
}

func (s *site) becomes(what, want string, get func() string) {
	s.Helper()
	s.Until(what+" is "+want, func() error {
		got := get()
		return lab.Unless(got == want, "it is %.600s", got)
	})
}

// shows waits until a command of an admin's prints text.
func (s *site) shows(text string, args ...string) {
	s.Helper()
	s.Until(fmt.Sprintf("%q shows %q", args, text), func() error {
		r := s.TryAdmin(args...)
		return lab.Unless(strings.Contains(r.Out, text), "%+v", r)
	})
}

// saysAnew waits until p prints text, which it does not before this call has been made.
func (s *site) saysAnew(p *lab.Process, text string) (await func()) {
	before := len(p.Log())
	return func() {
		s.Helper()
		s.Until(fmt.Sprintf("%s says %q", p.Name, text), func() error { return lab.Unless(strings.Contains(p.Log()[before:], text), "it has not") })
	}
}

func (s *site) awaitStanding(id, want string) {
	s.Helper()
	s.becomes("the standing of "+id, want, func() string {
		r := s.TryAdmin("ca", "inspect", id, "--json")
		if r.Status != 0 {
			return "absent"
		}
		return string(lab.Decode[caapi.Entry](s.Lab, r.Out).State)
	})
}

func (s *site) awaitCut(m *lab.Minion, cause string) {
	s.Helper()
	m.Await("refused as "+cause, func(now minionshim.Status) bool { return !now.Connected && string(now.Cause) == cause })
}

func (s *site) awaitList(master *lab.Master, id, want string) {
	s.Helper()
	s.becomes("the list of "+id+" on "+master.ID, want, func() string {
		var in []string
		for name, ids := range lab.Decode[map[string][]string](s.Lab, master.Try("salt-key", "-L").Out) {
			if slices.Contains(ids, id) {
				in = append(in, name)
			}
		}
		return strings.Join(in, " ")
	})
}

func (s *site) saltKey(master *lab.Master, args ...string) {
	s.Helper()
	if r := master.Try("salt-key", append(args, "-y")...); r.Status != 0 {
		s.Fatalf("salt-key %q: %+v", args, r)
	}
}

func (s *site) verdict(jid, id string) string {
	r := s.TryAdmin("jobs", jid, "--json")
	if r.Status != 0 {
		return r.Err
	}
	for _, v := range lab.Decode[admin.Job](s.Lab, r.Out).Minions {
		if v.ID == id {
			return string(v.Verdict)
		}
	}
	return "none"
}

func (s *site) awaitVerdict(jid, id, want string) {
	s.Helper()
	s.becomes("the verdict of "+jid, want, func() string { return s.verdict(jid, id) })
}

// lines returns the words that jobs have written to a file.
func lines(path string) []string {
	text, _ := os.ReadFile(path) // none may have run
	return strings.Fields(string(text))
}

// manual returns the commands of a section of the page for disasters, with the lab's directory in the place of ~.
func (s *site) manual(heading string) (commands [][]string) {
	s.Helper()
	text, err := os.ReadFile("../../docs/disasters.md")
	s.Check(err)
	_, section, _ := strings.Cut(string(text), " "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n#")
	for line := range strings.Lines(section) {
		if command, _, _ := strings.Cut(line, "#"); strings.HasPrefix(command, "saltgate") {
			commands = append(commands, strings.Fields(strings.ReplaceAll(command, "~", s.Dir)))
		}
	}
	if len(commands) == 0 {
		s.Fatalf("the page has no commands under %q", heading)
	}
	return commands
}
