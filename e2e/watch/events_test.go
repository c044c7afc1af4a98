package watch

import (
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/minionshim"
)

func TestEventsFollowWhatHappens(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	l.StartCA()
	l.Populate(2, "web1")
	follow := func(flags ...string) *lab.Process {
		return l.Daemon("events", append([]string{l.Saltgate, "events", "--follow", "--dir", l.CADir}, flags...)...).Start()
	}
	all, some := follow("--limit", "100"), follow("--json", "--id", "web2", "--kind", "join,leave")
	all.Says("minion web1 of default: it has connected to gateway")

	web2 := l.AddMinions("web2")[0]
	all.Says("enrol     minion web2")
	all.Says("join      minion web2")
	gateway := web2.Await("connected", func(s minionshim.Status) bool { return s.Connected }).Gateway
	l.Gateways[slices.IndexFunc(l.Gateways, func(g *lab.Gateway) bool { return g.ID == gateway })].Stop()
	all.Says("failover  minion web2 of default: it has moved from gateway " + gateway)
	l.Masters[0].Bridge.Stop()
	all.Says("failover  bridge master1")
	web2.Shim.Stop()
	all.Says("leave     minion web2 of default: its shim was stopped")
	some.Says(`"kind":"leave"`)
	for line := range strings.Lines(some.Log()) {
		if e := lab.Decode[admin.Event](l, line); e.ID != "web2" || e.Kind != admin.Joined && e.Kind != admin.Left {
			t.Errorf("the filters let through %+v", e)
		}
	}

	l.Centre.Stop()
	all.Says("trying again")
	l.Centre.Start()
	all.Says("can be read again")
	l.Admin("ca", "revoke", "web2")
	all.Says("revoke    minion web2")
	web2.Shim.Start()
	all.Says(`refusal   minion web2 of default: minion "web2"`)
	if status := all.Stop(); status != 0 {
		t.Errorf("it ended with %d", status)
	}
	labtest.Refused(t, l.TryAdmin("events", "--kind", "joins"), "no kind of event")
}

func TestAHealthyFirstStartHasNoWarning(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	master, listen := l.NewMaster(labtest.Fleet), strings.TrimPrefix(l.URL, "https://")
	master.Daemon.Start()
	up := l.Daemon("up", l.Saltgate, "up", "--dir", l.CADir, "--url", l.URL, "--listen", listen, "--ca-listen", l.CAAddr,
		"--nats-listen", l.NATSAddr, "--master-config", master.Dir).Start()
	up.Says("Saltgate is up")
	l.AddMinions("web1")
	l.Until("all is well", func() error { return l.Status().Health.Err() })
	for line := range strings.Lines(up.Log()) {
		if strings.Contains(line, "level=WARN") && !strings.Contains(line, "the disk of NATS is low") { // which may be true here
			t.Error(line)
		}
	}
}
