// Package trust checks the guards of docs/security.md. Each test sets up its own
// installation on loopback, and plays one part of it that misbehaves.
package trust

import (
	"crypto/rand"
	"os"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

func load(l *lab.Lab, dir string) *identity.Credential {
	l.Helper()
	cred, err := identity.Load(dir)
	l.Check(err)
	return cred
}

func issue(l *lab.Lab, role identity.Role, id string, flags ...string) *identity.Credential {
	l.Helper()
	dir := l.Path("issued", rand.Text())
	l.Admin(append([]string{"ca", "issue", "--role", string(role), "--id", id, "--out", dir}, flags...)...)
	return load(l, dir)
}

// trail is a file to which jobs append a word each, so it shows what ran.
type trail struct {
	*lab.Lab
	path string
}

func newTrail(l *lab.Lab) trail {
	t := trail{l, l.Path("trail-" + rand.Text())}
	l.Write(t.path, "")
	return t
}

// await waits for the last of words, and checks that nothing else ran.
func (t trail) await(words ...string) {
	t.Helper()
	var got string
	t.Until(words[len(words)-1]+" has run", func() error {
		text, _ := os.ReadFile(t.path)
		got = strings.Join(strings.Fields(string(text)), " ")
		return lab.Unless(strings.Contains(got, words[len(words)-1]), "only %q has", got)
	})
	if want := strings.Join(words, " "); got != want {
		t.Fatalf("the jobs that ran are %q, want %q", got, want)
	}
}

// twoFleets starts a master and a minion web1 in each of two fleets, and web2 in
// the first. Each fleet's pillar holds its name.
func twoFleets(l *lab.Lab) {
	for _, fleet := range []string{labtest.Fleet, "other"} {
		l.SetPillar(fleet, "fleet: "+fleet+"\n")
		l.NewMaster(fleet).Start()
		l.NewMinion(fleet, "web1", "")
	}
	l.NewMinion(labtest.Fleet, "web2", "")
}
