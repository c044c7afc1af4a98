//go:build linux

package doctor

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/base/doctor"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/minionshim"
)

// scene is one minion's host, and whatever a test puts between it and a site.
type scene struct {
	*lab.Lab
	t       *testing.T
	site    *lab.Lab               // is shared, unless the scene has called ownSite
	shifted func() (string, error) // calls lab.BuildShiftedShim once
	minion  *lab.Minion
	setUp   func() // lets the next scene begin, while this one only waits

	namespaces  string   // the id of a process in the host's, if it has its own
	prefix      []string // of each command on the host
	url         string
	doctorFlags []string
}

// startSite runs a CA, a gateway with TLS and a master. Nothing listens at the
// fleet's own URL, so that no shim gets round a fault by falling back on it.
func startSite(l *lab.Lab, caFlags ...string) *lab.Lab {
	l.Helper()
	l.StartCA(caFlags...)
	l.AddGateway()
	l.AddMaster().AwaitBridge("ready", func(b admin.Bridge) bool { return b.Ready })
	return l
}

func newScene(t *testing.T, l, site *lab.Lab) *scene {
	s := &scene{Lab: l, t: t}
	s.use(site)
	return s
}

func (s *scene) use(site *lab.Lab) { s.site, s.CADir, s.url = site, site.CADir, site.Gateways[0].URL() }

// ownSite is for a fault that would harm other scenes.
func (s *scene) ownSite() *lab.Master {
	s.Helper()
	s.use(startSite(lab.New(s.t, s.Programs)))
	return s.site.Masters[0]
}

func (s *scene) onlyLong() {
	s.Helper()
	if !labtest.Long {
		labtest.Skip(s.t, "it needs a site of its own; set SALTGATE_E2E_LONG=1")
	}
}

// clusteredSite has a NATS that outlives its CA.
func (s *scene) clusteredSite(caFlags ...string) []lab.Node {
	s.Helper()
	s.onlyLong()
	l := lab.New(s.t, s.Programs)
	l.Admin("ca", "init", "--url", l.URL)
	nodes := l.StartCluster()
	s.use(startSite(l, append(caFlags, "--nats-url", lab.URLs(nodes, 0))...))
	return nodes
}

func (s *scene) configure() *lab.Minion {
	if s.minion == nil {
		s.minion = s.NewMinion(labtest.Fleet, "web"+strings.TrimPrefix(s.Addr(), "127.0.0.1:"), "")
	}
	return s.minion
}

// join enrols the host before its fault begins.
func (s *scene) join() {
	s.Helper()
	if s.minion == nil {
		s.configure().Join("--url", s.site.Gateways[0].URL())
	}
}

// start runs the shim, with no minion: one that has no master never finishes starting.
func (s *scene) start(flags ...string) {
	s.Helper()
	s.join()
	s.minion.Shim.Args = slices.Concat(s.prefix, []string{s.Shim, "run", "--dir", s.minion.ShimDir, "--url", s.url}, flags)
	before := len(s.minion.Shim.Log())
	s.minion.Shim.Start()
	s.Until("the shim has a status", func() error {
		running := strings.Contains(s.minion.Shim.Log()[before:], "shim is running") // so the last run's is gone
		_, err := os.Stat(filepath.Join(s.minion.ShimDir, "status.json"))
		return cmp.Or(lab.Unless(running, "it is starting"), err)
	})
}

func (s *scene) startAt(url string, flags ...string) {
	s.Helper()
	s.url = url
	s.start(flags...)
}

func (s *scene) startDaemon() {
	if daemon := s.minion.Daemon; !daemon.Running() {
		daemon.Args = slices.Concat(s.prefix, daemon.Args)
		daemon.Start()
	}
}

// startMinion runs it, and waits until it can be commanded.
func (s *scene) startMinion() {
	s.Helper()
	s.startDaemon()
	s.minion.Await("without a problem", func(st minionshim.Status) bool { return st.Connected && st.MinionConnected && st.Problem == "" })
}

func (s *scene) startHealthy() {
	s.Helper()
	s.start()
	s.startMinion()
}

// recovers checks that a fix has worked.
func (s *scene) recovers() {
	s.Helper()
	s.startMinion()
	s.shimDoctor().expectHealthy(s.Lab)
	if got := s.site.Masters[0].Command("-t", "60", s.minion.ID, "test.ping"); got[s.minion.ID] != "true" {
		s.Errorf("after the fix, a ping got %v", got)
	}
}

// shimAgrees waits until the running shim logs the cause, and its status shows it.
func (s *scene) shimAgrees(cause fault.Cause) {
	s.Helper()
	s.minion.Shim.Says(" cause=" + string(cause) + " ")
	s.minion.Await(string(cause), func(st minionshim.Status) bool { return st.Cause == cause && st.Problem != "" && st.Hint != "" })
}

// visit is one run of a doctor.
type visit struct {
	doctor.Report
	status int
	took   time.Duration
}

func (s *scene) visit(args ...string) visit {
	s.Helper()
	began := time.Now()
	r := s.Try(slices.Concat(args, s.doctorFlags, []string{"--json"})...)
	if r.Out == "" {
		s.Fatalf("the doctor printed no report: %+v", r)
	}
	v := visit{lab.Decode[doctor.Report](s.Lab, r.Out), r.Status, time.Since(began)}
	var text strings.Builder
	v.Print(&text, strings.Clone)
	s.Logf("exit status %d after %.1f s:\n%s", v.status, v.took.Seconds(), &text)
	return v
}

func (s *scene) shimDoctor() visit {
	s.Helper()
	return s.visit(slices.Concat(s.prefix, []string{s.Shim, "doctor", "--dir", s.configure().ShimDir})...)
}

func (s *scene) centreDoctor() visit {
	s.Helper()
	return s.visit(s.Saltgate, "doctor", "--dir", s.CADir, "--url", s.url)
}

func (v visit) last() doctor.Finding { return v.Steps[len(v.Steps)-1] }

func (v visit) expectHealthy(l *lab.Lab) {
	l.Helper()
	if !v.Healthy || v.status != 0 || v.Cause != "" || slices.ContainsFunc(v.Steps, func(f doctor.Finding) bool { return !f.OK }) {
		l.Fatalf("want no fault, got exit status %d and %+v", v.status, v.last())
	}
}
