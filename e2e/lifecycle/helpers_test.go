package lifecycle

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/minionshim"
)

// small starts a CA, and one gateway behind a proxy that ends TLS.
func small(l *lab.Lab, masters int, caFlags ...string) {
	l.Helper()
	l.StartCA(caFlags...)
	l.Proxy(l.URL, l.AddGateway("--plain-http"))
	for range masters {
		l.AddMaster()
	}
}

func newMinion(l *lab.Lab, id string) *lab.Minion { return l.NewMinion(labtest.Fleet, id, "") }

func succeeded(t *testing.T, r lab.Result) {
	t.Helper()
	if r.Status != 0 {
		t.Fatalf("want success, got %+v", r)
	}
}

func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("want %q in:\n%s", want, text)
		}
	}
}

// restart starts p, and waits until this run of it has printed text.
func restart(l *lab.Lab, p *lab.Process, text string) {
	l.Helper()
	before := strings.Count(p.Log(), text)
	p.Start()
	l.Until(p.Name+" says "+text, func() error { return lab.Unless(strings.Count(p.Log(), text) > before, "it has not") })
}

func read(l *lab.Lab, path ...string) string {
	l.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	l.Check(err)
	return string(text)
}

// tree is every name under dir, with its mode and content.
func tree(l *lab.Lab, dir string) map[string]string {
	l.Helper()
	all := map[string]string{}
	l.Check(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		all[path] = info.Mode().String()
		if info.Mode().IsRegular() {
			all[path] += read(l, path)
		}
		return nil
	}))
	return all
}

func credential(l *lab.Lab, dir string) (cred *identity.Credential) {
	l.Helper()
	l.Until(dir+" holds an identity", func() (err error) {
		cred, err = identity.Load(dir)
		return err
	})
	return cred
}

// awaitExpiry waits until the certificates in dirs have been expired for past.
func awaitExpiry(l *lab.Lab, past time.Duration, dirs ...string) {
	l.Helper()
	for _, dir := range dirs {
		end := credential(l, dir).Chain[0].NotAfter.Add(past)
		l.Until(dir+" has expired", func() error { return lab.Unless(time.Now().After(end), "not before %s", end) })
	}
}

func inspect(l *lab.Lab, id string, flags ...string) caapi.Entry {
	l.Helper()
	return lab.Decode[caapi.Entry](l, l.Admin(append([]string{"ca", "inspect", id, "--json"}, flags...)...))
}

func roster(l *lab.Lab, flags ...string) []caapi.Entry {
	l.Helper()
	return lab.Decode[[]caapi.Entry](l, l.Admin(append([]string{"ca", "list", "--json"}, flags...)...))
}

// states is "id=state" for each minion on the roster.
func states(l *lab.Lab) string {
	l.Helper()
	var all []string
	for _, e := range roster(l, "--role", "minion") {
		all = append(all, e.ID+"="+string(e.State))
	}
	return strings.Join(all, " ")
}

func awaitStates(l *lab.Lab, want string) {
	l.Helper()
	l.Until("the roster says "+want, func() error {
		got := states(l)
		return lab.Unless(got == want, "it says %s", got)
	})
}

func fleet(l *lab.Lab) caapi.Fleet {
	l.Helper()
	return lab.Decode[[]caapi.Fleet](l, l.Admin("ca", "fleet", labtest.Fleet, "--json"))[0]
}

func audit(l *lab.Lab, id ...string) []caapi.AuditRecord {
	l.Helper()
	return lab.Decode[[]caapi.AuditRecord](l, l.Admin(append([]string{"ca", "audit", "--json", "--limit", "10000"}, id...)...))
}

// actions is what the audit records say was done about id, in order.
func actions(l *lab.Lab, id ...string) string {
	l.Helper()
	var all []string
	for _, a := range audit(l, id...) {
		all = append(all, a.Action)
	}
	return strings.Join(all, " ")
}

func presence(l *lab.Lab, id string) admin.Minion {
	l.Helper()
	all := lab.Decode[[]admin.Minion](l, l.Admin("minions", "--json"))
	i := slices.IndexFunc(all, func(m admin.Minion) bool { return m.ID == id })
	if i < 0 {
		l.Fatalf("%q is not among %+v", id, all)
	}
	return all[i]
}

// awaitCut waits until the shim is off, and knows why.
func awaitCut(m *lab.Minion, why string) {
	m.Await("cut off as "+why, func(s minionshim.Status) bool {
		return !s.Connected && strings.Contains(s.Problem, why) && s.Hint != ""
	})
}

// awaitKey waits until every master has, or lacks, an accepted key for id.
func awaitKey(l *lab.Lab, id string, filed bool) {
	l.Helper()
	for _, m := range l.Masters {
		l.Until(m.ID+" has the right keys", func() error {
			_, err := os.Stat(m.KeyFile(id))
			return lab.Unless((err == nil) == filed, "%q: want filed %t, got %v", id, filed, err)
		})
	}
}

// awaitPing pings until exactly these minions answer. It is for after an outage.
func awaitPing(l *lab.Lab, m *lab.Master, minions ...*lab.Minion) {
	l.Helper()
	l.Until("all answer "+m.ID, func() error {
		got := m.Command("-t", "2", "*", "test.ping")
		silent := slices.ContainsFunc(minions, func(minion *lab.Minion) bool { return got[minion.ID] != "true" })
		return lab.Unless(len(got) == len(minions) && !silent, "got %v", got)
	})
}

// startUp runs `saltgate up` at the lab's addresses, with a master of its own.
func startUp(l *lab.Lab, flags ...string) *lab.Master {
	l.Helper()
	m := l.NewMaster(labtest.Fleet)
	m.Daemon.Start()
	l.Centre = l.Daemon("up", slices.Concat(upArgs(l), []string{"--url", l.URL, "--master-config", m.Dir}, flags)...)
	restart(l, l.Centre, upSays)
	return m
}

const (
	upSays = "Saltgate is up"
	caSays = "ca is serving"
)

func upArgs(l *lab.Lab) []string {
	return []string{
		l.Saltgate,
		"up",
		"--dir",
		l.CADir,
		"--listen",
		strings.TrimPrefix(l.URL, "https://"),
		"--ca-listen",
		l.CAAddr,
		"--nats-listen",
		l.NATSAddr,
	}
}

// settleUp is Settle for the bridge of `saltgate up`.
func settleUp(l *lab.Lab) {
	l.Helper()
	l.Until("the bridge is ready", func() error {
		all := l.Status().Bridges
		return lab.Unless(slices.ContainsFunc(all, func(b admin.Bridge) bool { return b.Ready && b.Warm }), "%+v", all)
	})
	for _, m := range l.Minions {
		if m.Shim.Running() {
			m.Await("ready", func(s minionshim.Status) bool { return s.Connected && s.Problem == "" })
		}
	}
}

// forget leaves dir as a lost reply to its enrolment would: with the key alone.
func forget(l *lab.Lab, dir string) {
	l.Helper()
	l.Check(os.Remove(filepath.Join(dir, identity.CertFile)))
}
