// Package kinds runs one exercise on each kind of minion, directly and through
// Saltgate, and compares the two.
package kinds

import (
	"os"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/e2e/lab/salts"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

// The releases that kinds ask for.
const (
	v2    = "3006.0" // speaks version 2 of Salt's protocol
	v3006 = "3006."
	v3007 = "3007."
	v3008 = "3008."
)

func findSalt(release string) (lab.Salt, bool) {
	for _, s := range salts.Installed() {
		s.Version, _, _ = strings.Cut(s.Version, " ")
		if strings.HasPrefix(s.Version, release) && (s.Version == v2) == (release == v2) {
			return s, true
		}
	}
	return lab.Salt{}, false
}

// realLab returns a lab with a CA and a gateway, and the Salt for its masters.
func realLab(t *testing.T, release string) (*lab.Lab, lab.Salt) {
	t.Helper()
	labtest.NeedLong(t)
	l := labtest.NewReal(t)
	s, ok := findSalt(release)
	if !ok {
		labtest.Skip(t, "no Salt "+release+" is installed")
	}
	l.StartCA()
	l.Proxy(l.URL, l.AddGateway("--plain-http"))
	return l, s
}

// report logs how one kind has fared.
func report(l *lab.Lab, kind string, minion, masters lab.Salt, result string) {
	l.Helper()
	l.Logf("%s, on %s with masters of %s: %s", kind, minion.Version, masters.Version, result)
}
