package delivery

import (
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestRegions(t *testing.T) {
	l := labtest.New(t)
	startEdge(l, "--region", "east")
	eastGateway, westGateway := l.Gateways[0], l.AddGateway("--region", "west")
	l.Admin("ca", "fleet", "--url", l.URL, "--url", westGateway.URL())
	east, west := namedMaster(l).Start("--region", "east"), namedMaster(l).Start("--region", "west")
	eastern, western := addMinion(l, "e", ""), addMinion(l, "w", "", "--url", westGateway.URL())
	settle(l)
	asks := func(m *lab.Minion, gateway *lab.Gateway, master *lab.Master) {
		t.Helper()
		m.Await("at "+gateway.ID, at(gateway))
		if got := pillarSource(l, m); got != master.ID {
			t.Errorf("at %s, the pillar of %s came from %q", gateway.ID, m.ID, got)
		}
	}
	asks(eastern, eastGateway, east)
	asks(western, westGateway, west)
	east.Ping(eastern, western)
	west.Ping(eastern, western)

	// The same minion then picks the other master, so no hash explains both.
	eastGateway.Kill()
	asks(eastern, westGateway, west)
	east.Ping(eastern, western)

	west.Bridge.Kill()
	asks(western, westGateway, east)
}
