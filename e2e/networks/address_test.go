package networks

import (
	"testing"

	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

// TestBalancers shows the other way round: HAProxy's headers from a listed address.
func TestAnUnlistedBalancerNamesNobody(t *testing.T) {
	need(t, "haproxy")
	l := labtest.NewWithStandIns(t)
	l.StartCA()
	ending := newBalancer(t, l, haproxyEnds, l.AddGateway("--plain-http", "--trusted-proxy", "127.0.0.2")).start()
	ending.awaitReady()
	l.NewMinion(labtest.Fleet, "web1", "").Join("--url", ending.url(), "--source", "127.0.0.10").Shim.Start()

	// To this gateway a PROXY header is no TLS, and a minion may still come directly.
	g := l.AddGateway("--proxy-protocol", "--trusted-proxy", "127.0.0.2")
	passing := newBalancer(t, l, haproxyPasses, g).start()
	passing.Says("has no server available")
	l.NewMinion(labtest.Fleet, "web2", "").Join("--url", g.URL(), "--source", "127.0.0.11").Shim.Start()
	awaitAddresses(l, map[string]string{"web1": "127.0.0.1", "web2": "127.0.0.11"})
}
