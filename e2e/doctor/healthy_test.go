//go:build linux

package doctor

import (
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/saltgate/saltgate/ca"
	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/base/doctor"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

func together(t *testing.T, tests map[string]func(*testing.T)) {
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { t.Run(name, test) })
	}
	all.Wait()
}

func (v visit) expectSteps(l *lab.Lab, want string) {
	l.Helper()
	v.expectHealthy(l)
	shown := func(f doctor.Finding, step string) bool { return string(f.Step) == step && f.Evidence != "" }
	if !slices.EqualFunc(v.Steps, strings.Fields(want), shown) {
		l.Errorf("want the steps %s, got %+v", want, v.Steps)
	}
}

// files returns when each file and directory was last written.
func files(l *lab.Lab, dir string) map[string]int64 {
	all := map[string]int64{}
	l.Check(filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		info, err := os.Stat(path)
		if err == nil {
			all[path] = info.ModTime().UnixNano()
		}
		return err
	}))
	return all
}

func presence(l *lab.Lab) admin.Minion {
	m := lab.Decode[[]admin.Minion](l, l.Admin("minions", "--json"))[0]
	m.LastSeen = m.Since // it is now, for one that is connected
	return m
}

// lastSighting numbers the latest change of presence, however brief that was.
func lastSighting(t *testing.T, l *lab.Lab) (seq uint64) {
	self, err := identity.Hold(ca.Dir{Path: l.CADir}.AdminDir(), identity.Admin)
	l.Check(err)
	conn, err := bus.Connect(t.Context(), []string{"tls://" + l.NATSAddr}, self.Current, slog.New(slog.DiscardHandler))
	l.Check(err)
	defer conn.Close()
	each := func(m bus.Stored) { seq = max(seq, m.Seq) }
	l.Check(conn.Scan(t.Context(), bus.Reader{Stream: bus.PresenceStream.Of(labtest.Fleet), Filter: bus.AllPresence(labtest.Fleet), Each: each}))
	return seq
}

func TestHealthyDoctorDisturbsNothing(t *testing.T) {
	l := startSite(labtest.NewWithStandIns(t))
	s := newScene(t, l, l)
	s.startHealthy()
	master, id := l.Masters[0], s.minion.ID
	master.Ping(s.minion)
	l.Until("the centre sees the minion", func() error {
		m := presence(l)
		return lab.Unless(m.State == "connected" && !m.MinionDown, "%+v", m)
	})
	status, seen, sighting := s.minion.Status(), presence(l), lastSighting(t, l)

	// A frozen shim writes nothing, so any change is the doctor's.
	s.minion.Shim.Signal(syscall.SIGSTOP)
	l.Until("the shim is frozen", func() error {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", s.minion.Shim.PID()))
		return lab.Unless(strings.Contains(string(stat), ") T "), "%s", stat)
	})
	before := files(l, s.minion.ShimDir)
	s.shimDoctor().expectSteps(l, "configuration minion clock dns route tcp tls upgrade identity nats bridge master")
	if after := files(l, s.minion.ShimDir); !maps.Equal(before, after) {
		t.Errorf("the doctor changed %v to %v", before, after)
	}
	s.minion.Shim.Signal(syscall.SIGCONT)

	const jobs = 5
	events, done := master.Listen(), make(chan struct{})
	var returns []lab.Returns
	go func() {
		defer close(done)
		for range jobs {
			returns = append(returns, master.Command("-t", "60", id, "test.ping"))
		}
	}()
	for running := true; running; {
		s.shimDoctor().expectHealthy(l)
		select {
		case <-done:
			running = false
		default:
		}
	}
	if slices.ContainsFunc(returns, func(r lab.Returns) bool { return r[id] != "true" }) {
		t.Errorf("jobs were lost beside the doctor: %v", returns)
	}
	l.Until("each job has one return", func() error {
		n := len(slices.DeleteFunc(events.Tagged("salt/job/"), func(m salt.Map) bool { return m.Get("id").Text() != id }))
		return lab.Unless(n == jobs, "there are %d", n)
	})
	if now := s.minion.Status(); !now.Since.Equal(status.Since) || !maps.Equal(now.Counters, status.Counters) {
		t.Errorf("the shim's status went from %+v to %+v", status, now)
	}
	if now := presence(l); !reflect.DeepEqual(now, seen) || now.State != "connected" || len(now.Clones) > 0 {
		t.Errorf("its presence went from %+v to %+v", seen, now)
	}
	if now := lastSighting(t, l); now != sighting || now == 0 {
		t.Errorf("the sightings went from %d to %d", sighting, now)
	}
	s.centreDoctor().expectSteps(l, "ca nats gateways bridges masters files url minions job")
	text := l.Run(l.Shim, "doctor", "--dir", s.minion.ShimDir)
	if !strings.HasPrefix(text, "ok     configuration") || !strings.HasSuffix(text, "No fault was found.") {
		t.Errorf("for a person it printed:\n%s", text)
	}
}

func TestDoctorsOnRealSalt(t *testing.T) {
	l := startSite(labtest.NewReal(t))
	s := newScene(t, l, l)
	s.startHealthy()
	s.recovers()
	s.centreDoctor().expectHealthy(l)

	addOddMaster(l)
	s.centreDoctor().expect(l, filesDiffer)
	evenOut(s)

	stopMaster(l.Masters[0])
	s.centreDoctor().expect(l, centreStopped)
	s.shimDoctor().expectHealthy(l) // one master is enough for a minion
	stopMaster(l.Masters[1])
	s.shimDoctor().expect(l, masterStopped)
	s.shimAgrees(masterStopped.cause)
}
