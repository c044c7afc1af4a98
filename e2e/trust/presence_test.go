package trust

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/ca/rules"
	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

func TestAGatewaysWordAloneRemovesNoHost(t *testing.T) {
	l, ctx := labtest.Site(t, 1), t.Context()
	for _, id := range []string{"alive", "dead"} {
		m := l.NewMinion(labtest.Fleet, id, "")
		l.Run(m.JoinCommand("--token", l.Token("--id", id, "--ephemeral", rules.MinEphemeral.String()))...)
		m.Start()
	}
	l.Settle()
	liar, err := bus.Connect(ctx, []string{"tls://" + l.NATSAddr}, testca.Source(issue(l, identity.Gateway, "liar")), slog.Default())
	l.Check(err)
	defer liar.Close()
	left := bus.Encode(bus.Sighting{Connections: []bus.Connection{{Since: time.Now()}}, Left: time.Now()})
	l.Until("the lie is believed", func() error {
		for _, g := range l.Gateways {
			l.Check(liar.Store(ctx, bus.Presence(labtest.Fleet, "alive", g.ID), left))
		}
		return lab.Unless(strings.Contains(l.Admin("minions"), "disconnected"), "it is not")
	})

	// The dead one goes later than the other seems to, so its removal shows that the CA has judged both.
	l.Minions[1].Shim.Kill()
	stateOf := func(id string) record.State {
		return lab.Decode[caapi.Entry](l, l.Admin("ca", "inspect", id, "--json")).State
	}
	l.Until("the dead host is removed", func() error { return lab.Unless(stateOf("dead") == record.Revoked, "it is not") })
	if state := stateOf("alive"); state != record.Active {
		t.Fatalf("the host that is there is %s", state)
	}
	l.Masters[0].Ping(l.Minions[0])
	if jobs := l.Admin("jobs"); strings.Contains(jobs, "saltgate-call") {
		t.Errorf("the bridge's calls are listed as jobs:\n%s", jobs)
	}
}
