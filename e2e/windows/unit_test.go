package windows

import (
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

var shimPackages = []string{
	"./minionshim/...", "./cmd/saltgate-shim", "./internal/base/statedir", "./internal/command/service", "./internal/shared/tunnel",
}

// obstacle is why a test cannot pass under Wine, and how its output shows that.
type obstacle struct{ why, sign string }

var (
	noSalt = obstacle{"it needs a Salt for Windows", "Salt"}
	noUDP  = obstacle{"Wine 8 refuses an option that Go sets on every UDP socket", "wsaioctl"}

	// These are run all the same, so that the list cannot go stale.
	cannotPass = map[string]obstacle{
		"minionconf.TestTheIDIsTheOneThatSaltResolves":             noSalt,
		"minionconf.TestAnAnswerCountsThoughAChildOfPythonLingers": noSalt,
		"minionconf.TestEverySaltIsAskedAlike":                     noSalt,
		"minionconf.TestPathsAreThoseOfSaltsBuild":                 noSalt,
		"minionconf.TestADropInThatWouldNotHoldIsRefused":          noSalt,
		"minionconf.TestProxiesShareADirectoryButNoShimOrKeys":     noSalt,
		"minionconf.TestCheckNamesWhatLeadsTheMinionAstray":        noSalt,
		"minionconf.TestTheDropInFollowsTheKindOfMinion":           noSalt,
		"tunnel.TestEveryRecordIsTriedInTurn":                      noUDP,
		"tunnel.TestEitherIPVersionMayBeTheOneThatWorks":           noUDP,
		"tunnel.TestSource":                                        {"only Linux has all of 127.0.0.0/8", "only Linux has"},
		"procs.TestTheLineageStartsWithWhoeverDialled/IPv6":        {"Wine 8 names no process for a connection of IPv6", "cannot be seen"},
		"procs.TestAnInheritedConnectionIsTheParents":              {"Salt forks only on Linux", "forks only on Linux"},
		"saltgate-shim.TestCommandLine/reference":                  {"the reference gives the defaults of Linux", "is out of date"},
	}
)

// testEvent is a line of `go test -json`.
type testEvent struct{ Action, Package, Test, Output string }

func TestUnitTestsUnderWine(t *testing.T) {
	need(t)
	w := startWine(labtest.NewAlone(t))
	// With start, a test has a parent process, as it has on Windows.
	flags := []string{"-json", "-vet=off", "-count=1", "-timeout=3m", "-exec", "wine start /b /wait /d . /unix"}
	r := w.Try(w.goForWindows("test", slices.Concat(flags, w.oldRemoval(""), shimPackages)...)...)

	output, passed := map[string]string{}, 0
	var unpassed []string
	for line := range strings.Lines(r.Out) {
		e := lab.Decode[testEvent](w.Lab, line)
		name := strings.TrimSuffix(path.Base(e.Package)+"."+e.Test, ".")
		output[name] += e.Output
		switch {
		case e.Action == "build-output":
			t.Log(e.Output)
		case e.Action == "pass" && e.Test != "":
			passed++
		case e.Action == "fail", e.Action == "skip" && e.Test != "":
			unpassed = append(unpassed, name)
		}
	}
	for _, name := range unpassed {
		isPart := func(other string) bool {
			return strings.HasPrefix(other, name+".") || strings.HasPrefix(other, name+"/")
		}
		known, isKnown := cannotPass[name]
		switch {
		case isKnown && strings.Contains(output[name], known.sign):
			t.Logf("NOT SHOWN %s: %s", name, known.why)
		case !slices.ContainsFunc(unpassed, isPart), strings.Contains(output[name], "panic: "):
			t.Errorf("%s did not pass:\n%s", name, output[name])
		}
	}
	for name := range cannotPass {
		if !slices.Contains(unpassed, name) {
			t.Errorf("%s has passed, or did not run; take it out of cannotPass\n%s", name, r.Err)
		}
	}
	t.Logf("%d tests passed. Those of package service are for systemd and launchd; TestAHost runs the service of Windows.", passed)
}
