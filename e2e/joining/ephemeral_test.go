package joining

import (
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/ca/rules"
	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestEphemeralHosts(t *testing.T) {
	s := newSite(labtest.NewWithStandIns(t))
	k8s, brief := s.cluster(), "ephemeral: "+rules.MinEphemeral.String()
	s.start("jwt:\n" + k8s.rule("web", brief) + k8s.rule("lasting", "") +
		k8s.rule("gateway", "role: gateway, "+brief) + k8s.rule("bridge", "role: bridge, "+brief) + k8s.rule("ops", "role: admin, "+brief))
	as := func(account, name string) []string { return k8s.flags(pod(account, name), audience) }

	// Those that stay come first, so their time has run out when that of the others has.
	lasting := s.joined(s.host("lasting"), as("lasting", "lasting")...)
	s.gateway("gateway-stays", as("gateway", "gateway-stays")...).Start()
	master := s.bridged("bridge-stays", as("bridge", "bridge-stays")...)
	s.events = append(s.events, master.Listen())
	s.awaitGateway("gateway-stays")
	s.Settle()
	stayer := s.joined(s.host("stays"), as("web", "stays")...).Start()

	leaver := s.joined(s.host("goes"), as("web", "goes")...).Start()
	gateway := s.gateway("gateway-goes", as("gateway", "gateway-goes")...).Start()
	other := s.bridged("bridge-goes", as("bridge", "bridge-goes")...)
	s.Run(s.service("login", s.Path("ops"), as("ops", "ops")...)...)
	unseen := s.host("unseen")
	if r := unseen.TryJoin("--token", s.Token("--id", unseen.ID, "--ephemeral", rules.MinEphemeral.String())); r.Status != 0 {
		t.Fatalf("%+v", r)
	}
	s.awaitGateway("gateway-goes")
	s.Settle()

	gone := time.Now()
	other.Bridge.Stop() // one that is killed may hold the events for a minute
	for _, p := range []*lab.Process{leaver.Shim, leaver.Daemon, gateway} {
		p.Kill()
	}
	s.awaitRemoved(leaver.ID, unseen.ID, "gateway-goes", other.ID, "ops")
	// The CA looks once a second, so its count may start that much before.
	if e := s.roster("--all")[leaver.ID]; e.Changed.Sub(gone) < rules.MinEphemeral/2 || !strings.Contains(e.Reason, "gone for") {
		t.Errorf("it went at %s, and its entry is %+v", gone, e)
	}
	s.wantActive(stayer.ID, lasting.ID, "gateway-stays", master.ID)
	s.awaitEvent(leaver.ID, "removed", map[string]string{"by": "jwt"})
	s.awaitFile(master.KeyFile(leaver.ID), false)

	again := s.joined(s.host(leaver.ID), as("web", leaver.ID)...).Start()
	s.Settle()
	s.awaitFile(master.KeyFile(again.ID), true)
	if got := master.Command("-L", stayer.ID+","+again.ID, "test.ping"); got[stayer.ID] != "true" || got[again.ID] != "true" {
		t.Errorf("got %v", got)
	}
}
