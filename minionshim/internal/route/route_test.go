package route

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/procs"
)

// fleet has the masters a and b. Work that belongs to none goes to b.
type fleet struct {
	a    wire.Bridge
	down time.Duration // of a
}

func newFleet() *fleet { return &fleet{a: wire.Bridge{ID: "a", Up: true, Ready: true}} }

func (f *fleet) Find(id string) wire.Bridge {
	if id == "a" {
		return f.a
	}
	return wire.Bridge{ID: "b", Up: true, Ready: true}
}

func (f *fleet) Pick() (wire.Bridge, bool)    { return f.Find("b"), true }
func (f *fleet) DownFor(string) time.Duration { return f.down }
func (*fleet) Spread() bool                   { return false }
func (*fleet) Changed() <-chan struct{}       { return nil }

func (f *fleet) loseA(since time.Duration) { f.a, f.down = wire.Bridge{}, since }

// The jobs have process ids that are really running, as the router passes over the files of killed jobs.
var (
	daemon = procs.Process{PID: -1}
	ofA    = procs.Process{PID: os.Getpid()}
	ofB    = procs.Process{PID: os.Getppid()}
)

// callerOf returns a connection of the first process of lineage, while a job of each master runs.
// With no lineage the process cannot be seen.
func callerOf(t *testing.T, masters Masters, lineage ...procs.Process) *Caller {
	dir := t.TempDir()
	router := New(Config{
		Masters:   masters,
		OnJob:     func() {},
		Publisher: func(jid string) string { return map[string]string{"1": "a", "2": "b"}[jid] },
		Daemons:   func() []procs.Process { return []procs.Process{daemon} },
		ProcDirs:  func() []string { return []string{dir} },
		Lineage: func(net.Conn, []int) ([]procs.Process, error) {
			if len(lineage) == 0 {
				return nil, procs.ErrHidden
			}
			return lineage, nil
		},
	})
	for jid, process := range map[string]procs.Process{"1": ofA, "2": ofB} {
		router.Delivering(jid, router.config.Publisher(jid), salt.Map{{Key: "fun", Value: salt.Str("state.apply")}})
		file := salt.Map{{Key: "pid", Value: salt.Int(int64(process.PID))}}.Pack()
		if err := os.WriteFile(filepath.Join(dir, jid), file, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return router.NewCaller(nil)
}

// ask returns the bridge that answers a request, or "" if it has to wait.
func ask(c *Caller, cmd string, fields ...salt.Field) (string, error) {
	route, err := c.Route(append(salt.Map{{Key: "cmd", Value: salt.Str(cmd)}}, fields...))
	if err != nil {
		return "", err
	}
	bridge, _, err := route.chooseNow()
	if bridge.ID != "" {
		route.Accept(bridge)
	}
	return bridge.ID, err
}

func TestARequestGoesToItsJobsMaster(t *testing.T) {
	stranger := procs.Process{PID: -2}
	for name, test := range map[string]struct {
		lineage []procs.Process
		want    string
		err     error
	}{
		"a job":              {lineage: []procs.Process{ofA, daemon}, want: "a"},
		"a child of a job":   {lineage: []procs.Process{stranger, ofA, daemon}, want: "a"},
		"the other's job":    {lineage: []procs.Process{ofB, daemon}, want: "b"},
		"salt-call":          {lineage: []procs.Process{stranger}, want: "b"},
		"an unseen process":  {err: ErrWhose},
		"a daemon's starter": {lineage: []procs.Process{stranger, daemon, ofA}, want: "b"},
	} {
		got, err := ask(callerOf(t, newFleet(), test.lineage...), "_serve_file")
		if got != test.want || !errors.Is(err, test.err) {
			t.Errorf("%s: got %q, %v; want %q, %v", name, got, err, test.want, test.err)
		}
	}
}

func TestOnlyARunThatHasReadNothingMoves(t *testing.T) {
	for _, test := range []struct {
		hasRead bool
		down    time.Duration
		want    string
		err     error
	}{
		{down: moveAfter},
		{down: moveAfter + 1, want: "b"},
		{hasRead: true, down: failAfter},
		{hasRead: true, down: failAfter + 1, err: ErrMasterGone},
	} {
		masters := newFleet()
		caller := callerOf(t, masters, ofA, daemon)
		if test.hasRead {
			_, _ = ask(caller, "_pillar")
		}
		masters.loseA(test.down)
		got, err := ask(caller, "_serve_file")
		if got != test.want || !errors.Is(err, test.err) {
			t.Errorf("%+v: got %q, %v", test, got, err)
		}
	}
}

func TestAnUploadNeverChangesMaster(t *testing.T) {
	part := func(c *Caller, offset int64) (string, error) {
		return ask(c, "_file_recv", salt.Field{Key: "path", Value: salt.Str("file")}, salt.Field{Key: "loc", Value: salt.Int(offset)})
	}
	masters := newFleet()
	caller := callerOf(t, masters, ofA, daemon)
	if _, err := part(caller, 100); !errors.Is(err, ErrUploadLost) {
		t.Errorf("a part with no start: %v", err)
	}
	for _, offset := range []int64{0, 100} {
		if got, err := part(caller, offset); got != "a" {
			t.Errorf("the part at %d went to %q: %v", offset, got, err)
		}
	}
	masters.loseA(failAfter + 1)
	if got, err := part(caller, 200); !errors.Is(err, ErrMasterGone) {
		t.Errorf("with its master gone, a part went to %q: %v", got, err)
	}
}

func TestTheFilesOfADirectoryGoToOneMaster(t *testing.T) {
	masters := newFleet()
	caller := callerOf(t, masters, ofA, daemon)
	start := salt.Field{Key: "loc", Value: salt.Int(0)}
	if got, err := ask(caller, "_file_recv", start); got != "a" {
		t.Fatalf("the first file went to %q: %v", got, err)
	}
	masters.loseA(failAfter + 1)
	if got, err := ask(caller, "_file_recv", start); !errors.Is(err, ErrMasterGone) {
		t.Errorf("with its master gone, the next went to %q: %v", got, err)
	}
}

func TestAJobKeepsItsMasterWhenTheCacheIsCleared(t *testing.T) {
	for name, test := range map[string]struct {
		functions salt.Value
		process   procs.Process
	}{
		"by another job": {salt.Str("saltutil.clear_cache"), ofA},
		"by itself":      {salt.List(salt.Str("saltutil.clear_cache"), salt.Str("state.apply")), procs.Process{PID: -2}},
	} {
		caller := callerOf(t, newFleet(), test.process, daemon)
		caller.router.Delivering("3", "a", salt.Map{{Key: "fun", Value: test.functions}})
		if err := os.RemoveAll(caller.router.config.ProcDirs()[0]); err != nil {
			t.Fatal(err)
		}
		if got, err := ask(caller, "_serve_file"); got != "a" {
			t.Errorf("%s: the request went to %q: %v", name, got, err)
		}
	}
}
