package joining

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/cloud"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

func TestAWSRules(t *testing.T) {
	s := newSite(labtest.NewWithStandIns(t))
	s.start(s.awsRules(webRule,
		`{account: "`+ours+`", group: masters, role: bridge, iam-role: salt-master}`,
		`{account: "`+ours+`", group: edge, role: gateway, iam-role: salt-gateway}`,
		`{account: "`+customer+`", prefix: acme-, fleet: acme}`))
	s.step(t, "gateway and bridge", gatewayAndBridge)
	s.step(t, "a hook waits for a master's work", hookWaitsForTheMaster)
	s.step(t, "bad STS proofs", badSTSProofs)
	s.step(t, "one key for a document", oneKeyForADocument)
	s.step(t, "unlisted", unlisted)
	s.step(t, "prefix", prefix)
	s.step(t, "reload", reload)
}

func gatewayAndBridge(t *testing.T, s *site) {
	edge := s.aws.Boot(cloud.Instance{Account: ours, Group: "edge", Role: "salt-gateway"})
	centre := s.aws.Boot(cloud.Instance{Account: ours, Group: "masters", Role: "salt-master"})
	s.tell(launch(edge).SNS(), launch(centre).SNS())
	minion := s.enrolled(s.web()).Start()
	gateway, master := s.gateway(idOf(edge), byAWS(edge)...).Start(), s.bridged(idOf(centre), byAWS(centre)...)
	s.awaitGateway(idOf(edge))
	master.AwaitBridge("ready", func(b admin.Bridge) bool { return b.Ready })
	s.Settle()
	master.Ping(minion)

	s.tell(terminate(edge).SNS(), terminate(centre).SNS())
	s.awaitRemoved(idOf(edge), idOf(centre))
	if status := s.Status(); len(status.Gateways) != 1 || len(status.Bridges) != 0 {
		t.Errorf("want only the first gateway, got %+v", status)
	}
	gateway.Kill()
	master.Bridge.Kill()
}

func hookWaitsForTheMaster(t *testing.T, s *site) {
	instance := s.aws.Boot(cloud.Instance{Account: ours, Group: "masters", Role: "salt-master"})
	s.tell(launch(instance).SNS())
	master, other := s.bridged(idOf(instance), byAWS(instance)...), s.addMaster("")
	for _, m := range []*lab.Master{master, other} {
		m.AwaitBridge("ready", func(b admin.Bridge) bool { return b.Ready })
	}
	var call net.Conn // as salt-api makes one for each request
	s.Until("the bridge listens to its master", func() (err error) {
		call, err = new(net.Dialer).DialContext(t.Context(), "unix", filepath.Join(master.Dir, "sock", "saltgate", "bridge.ipc"))
		return err
	})
	defer call.Close()
	hold := salt.Map{{Key: "version", Value: salt.Int(1)}, {Key: "op", Value: salt.Str("hold")}}.Pack()
	_, err := call.Write(append([]byte{0, 0, 0, byte(len(hold))}, hold...))
	s.Check(err)

	hook := s.hook(terminate(instance), terminateHook)
	s.tell(hook.SNS())
	master.AwaitBridge("on the roster, and leaving", func(b admin.Bridge) bool { return strings.Contains(b.Why, "shutting down") })
	if result := s.aws.Scaling.Result(hook.Action); result != "" {
		t.Errorf("in the middle of a call, the hook's result is %q", result)
	}
	call.Close()
	s.awaitCompleted(hook)
	s.awaitRemoved(idOf(instance))
	master.Bridge.Kill()
	other.Bridge.Kill()
}

func badSTSProofs(t *testing.T, s *site) {
	for cause, spec := range map[string]cloud.Instance{
		"assumed-role/web-server/":            {Group: "edge", Role: "web-server"},
		"assumed-role/salt-gateway/i-another": {Group: "edge", Role: "salt-gateway", Session: "i-another"},
		"SignatureDoesNotMatch":               {Group: "edge", Role: "salt-gateway", WrongSecret: true},
	} {
		spec.Account = ours
		i := s.aws.Boot(spec)
		s.tell(launch(i).Raw())
		labtest.Refused(t, s.Try(s.gateway(idOf(i), byAWS(i)...).Args...), cause)
	}
}

func oneKeyForADocument(t *testing.T, s *site) {
	i := s.web()
	m := s.enrolled(i)
	before := s.roster()[m.ID]
	labtest.Refused(t, s.tryAs(i), "has enrolled already")

	s.Check(os.Remove(filepath.Join(m.ShimDir, identity.CertFile))) // as if the reply had been lost
	s.joined(m, byAWS(i)...)
	if after := s.roster()[m.ID]; after.Key != before.Key || !after.Enrolled.Equal(before.Enrolled) {
		t.Errorf("a retry changed %+v to %+v", before, after)
	}

	s.Admin("ca", "revoke", m.ID)
	s.Check(os.Remove(filepath.Join(m.ShimDir, identity.CertFile)))
	labtest.Refused(t, s.join(m, byAWS(i)...), "was revoked")
}

func unlisted(t *testing.T, s *site) {
	labtest.Refused(t, s.tryAs(s.aws.Boot(cloud.Instance{Account: stranger, Group: "web-a"})), "from the account "+stranger)
	// Another signer's document, of an account that needs no notice.
	labtest.Refused(t, s.tryAs(cloud.NewAWS(t, ours).Boot(cloud.Instance{Account: customer})), "sign")
	labtest.Refused(t, s.tryAs(s.web(), "--id", "chosen"), "sets this host's id")
}

func prefix(t *testing.T, s *site) {
	i := s.aws.Boot(cloud.Instance{Account: customer})
	m := s.joined(s.host("acme-"+i.ID), byAWS(i)...)
	if e := s.roster()[m.ID]; e.Fleet != "acme" || e.Account != customer {
		t.Errorf("its entry is %+v", e)
	}
	labtest.Refused(t, s.tryAs(i), "has enrolled already")
	labtest.Refused(t, s.tryAs(s.aws.Boot(cloud.Instance{Account: customer, Started: time.Now().Add(-2 * time.Hour)})), "max-age")
	labtest.Refused(t, s.host("acme-x").TryJoin("--id", "acme-x", "--token", s.Token("--fleet", "acme")), "prefix")
	named := s.host("acme-named")
	named.Fleet = "acme"
	named.Join()
}

func reload(t *testing.T, s *site) {
	s.aws.Queue.SetVisibility(5 * time.Second) // a reader that is replaced may take a message with it
	s.Write(s.rulesFile(), "aws: {rulez: []}\n")
	s.Centre.Says("admission rules kept as they were")
	s.enrolled(s.web())

	s.Write(s.rulesFile(), s.awsRules(`{account: "`+ours+`", group: cache, fleet: caches, id: "{group}.{zone}.{account}"}`))
	s.Centre.Says("admission rules read again")
	cache, web := s.aws.Boot(cloud.Instance{Account: ours, Group: "cache"}), s.web()
	s.tell(launch(cache).Raw(), launch(web).Raw())
	s.joined(s.host("cache."+cloud.Region+"a."+ours), byAWS(cache)...)
	labtest.Refused(t, s.tryAs(web), "no rule admits")
}
