// Package labtest gives each end-to-end test a lab.
//
// Package salts says which Salt a test gets. These variables change a run:
//
//	SALTGATE_E2E_REAL=1     real Salt also for tests that can do with stand-ins
//	SALTGATE_E2E_LONG=1     the long tests too, and all at full length and size
//	SALTGATE_E2E_USER=salt  real masters run as that user
//	SALTGATE_E2E_KEEP=1     a failed test leaves its directory
//	SALTGATE_E2E_BIN=DIR    packages that run together share the programs there
//	SALTGATE_E2E_OLD=DIR    real Salt meets the first release, built there, to see a new test fail
package labtest

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/salts"
)

// Fleet is the default one.
const Fleet = "default"

var (
	// Long is set to run tests at full length and size.
	Long = os.Getenv("SALTGATE_E2E_LONG") != ""

	standIns, realSalt lab.Programs
	wantReal           = os.Getenv("SALTGATE_E2E_REAL") != ""
)

// Main builds the programs, and runs the tests.
func Main(m *testing.M) int {
	parallel := "4" // the tests mostly wait on timers
	if wantReal {
		parallel = "1"
	}
	_ = flag.Set("test.parallel", parallel)
	bin, err := os.MkdirTemp("", "sgbin")
	if err == nil {
		defer os.RemoveAll(bin)
		standIns, err = lab.Build(context.Background(), cmp.Or(os.Getenv("SALTGATE_E2E_BIN"), bin))
	}
	if err == nil {
		realSalt, err = standIns.WithRealSalt()
		realSalt.MasterUser = os.Getenv("SALTGATE_E2E_USER")
	}
	if dir := os.Getenv("SALTGATE_E2E_OLD"); err == nil && dir != "" {
		realSalt, err = realSalt.Released(context.Background(), dir)
	}
	switch {
	case err != nil:
		fmt.Println(err)
		return 1
	case wantReal && !HasSalt():
		fmt.Println("error: SALTGATE_E2E_REAL is set, and no Salt is installed\nhint: run `make salts`")
		return 1
	}
	return m.Run()
}

// HasSalt reports whether a real Salt is installed.
func HasSalt() bool { return realSalt.Real }

// New returns an empty lab, and runs the test beside others.
func New(t *testing.T) *lab.Lab {
	t.Helper()
	if wantReal {
		t.Parallel()
		return lab.New(t, realSalt)
	}
	return NewWithStandIns(t)
}

// NewWithStandIns is for a test that never needs real Salt.
func NewWithStandIns(t *testing.T) *lab.Lab {
	t.Helper()
	t.Parallel()
	return lab.New(t, standIns)
}

// NewReal is for a test that means nothing with stand-ins. It runs alone.
func NewReal(t *testing.T) *lab.Lab {
	t.Helper()
	salts.Need(t)
	if realSalt.MasterUser != "" {
		NeedUser(t, realSalt.MasterUser)
	}
	return lab.New(t, realSalt)
}

// Step runs one part of a test that shares a lab with the others.
func Step(t *testing.T, l *lab.Lab, name string, run func()) {
	t.Helper()
	t.Run(name, func(step *testing.T) {
		l.T = stepOf{step, t}
		defer func() { l.T = t }()
		run()
	})
}

// stepOf leaves what a step starts to the whole test.
type stepOf struct {
	*testing.T
	whole *testing.T
}

func (s stepOf) Cleanup(f func()) { s.whole.Cleanup(f) }

// NeedLong leaves a slow test to `make test-all`.
func NeedLong(t *testing.T) {
	t.Helper()
	if !Long {
		t.Skip("it is long; `make test-all` runs it, as does SALTGATE_E2E_LONG=1")
	}
}

// NeedLine returns an installed Salt of a release line, like "3006", whichever the run has chosen.
func NeedLine(t *testing.T, line string) lab.Salt {
	t.Helper()
	s, found := salts.OfLine(line)
	if !found {
		salts.Missing(t, "no Salt "+line+" is installed; run `make salts`")
	}
	return s
}

// NeedUser ends a test unless a master can run as this user.
func NeedUser(t *testing.T, name string) {
	t.Helper()
	for _, s := range salts.Need(t) {
		out, err := exec.Command("runuser", "-u", name, "--", "test", "-x", s.Python()).CombinedOutput()
		if err != nil {
			salts.Missing(t, fmt.Sprintf("it needs root, and a user %s who can run %s: %v %s", name, s.Python(), err, out))
		}
	}
}

// Skip skips loudly a test that this machine cannot run.
func Skip(t *testing.T, why string) {
	t.Helper()
	fmt.Fprintf(os.Stderr, "SKIPPED %s: %s\n", t.Name(), why)
	t.Skip(why)
}

// Need ends a test that cannot run without these programs. In CI it fails.
func Need(t *testing.T, programs ...string) {
	t.Helper()
	for _, name := range programs {
		if _, err := exec.LookPath(name); err != nil {
			salts.Missing(t, "no "+name+" is on PATH")
		}
	}
}

// Site is New with a CA running, and then Populate.
func Site(t *testing.T, masters int, ids ...string) *lab.Lab {
	t.Helper()
	l := New(t)
	l.StartCA()
	l.Populate(masters, ids...)
	return l
}

// Refused checks that a command failed, and named the cause and a next step.
func Refused(t lab.T, r lab.Result, cause string) {
	t.Helper()
	if r.Status == 0 || !strings.Contains(r.Err, cause) || !strings.Contains(r.Err, "\nhint: ") {
		t.Errorf("want a failure with %q and a hint, got %+v", cause, r)
	}
}

// NewAlone is NewWithStandIns for a test that needs the machine to itself.
func NewAlone(t *testing.T) *lab.Lab {
	t.Helper()
	return lab.New(t, standIns)
}
