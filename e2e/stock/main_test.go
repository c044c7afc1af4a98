// Package stock holds Saltgate to one rule, on real Salt with its default settings: a result is the one that stock Salt
// gives, or a clear error.
package stock

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

// site is an installation on real Salt, whose first two masters are a and b.
type site struct {
	labtest.Scenario
	a, b *lab.Master
}

// newSite starts a CA and a gateway, and configures masters that have yet to be started.
func newSite(t *testing.T, masters int, config string) *site {
	s := &site{Scenario: labtest.Scenario{Lab: labtest.NewReal(t), Whole: t}}
	s.StartCA()
	s.Proxy(s.URL, s.AddGateway("--plain-http"))
	for range masters {
		s.NewMaster(labtest.Fleet).Configure(config)
	}
	s.a, s.b = s.Masters[0], s.Masters[masters-1]
	return s
}

// start runs the masters, and a minion for each id, until all answer.
func (s *site) start(config string, ids ...string) *site {
	for _, m := range s.Masters {
		m.Start()
	}
	for _, id := range ids {
		s.NewMinion(labtest.Fleet, id, config).Join().Start()
	}
	s.Settle()
	s.a.AwaitPing(s.Minions...)
	return s
}

// becomes waits until get returns want.
func (s *site) becomes(what, want string, get func() string) {
	s.Helper()
	s.Until(what+" is "+want, func() error {
		got := get()
		return lab.Unless(got == want, "it is %.600s", got)
	})
}

// restart runs a killed daemon again. Salt takes one that nobody has reaped yet for a running one.
func (s *site) restart(daemon *lab.Process, root string) {
	daemon.Kill()
	s.Check(os.RemoveAll(filepath.Join(root, "var", "run")))
	daemon.Start()
}

func (s *site) standing(id string) string {
	for _, e := range lab.Decode[[]caapi.Entry](s.Lab, s.Admin("ca", "list", "--role", "minion", "--json")) {
		if e.ID == id {
			return string(e.State)
		}
	}
	return "absent"
}

func (s *site) verdicts(jid string) string {
	r := s.TryAdmin("jobs", jid, "--json")
	if r.Status != 0 {
		return r.Err
	}
	var all []string
	for _, v := range lab.Decode[admin.Job](s.Lab, r.Out).Minions {
		all = append(all, v.ID+" "+string(v.Verdict))
	}
	slices.Sort(all)
	return strings.Join(all, ", ")
}
