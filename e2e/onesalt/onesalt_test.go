package onesalt

import (
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

// pair is a site with two masters and one minion.
type pair struct {
	*site
	a, b   *lab.Master
	web1   *lab.Minion
	client client // through the balancer
}

func newPair(t *testing.T, server string) *pair {
	s := newSite(t, server)
	s.StartCA()
	s.Proxy(s.URL, s.AddGateway("--plain-http"))
	p := &pair{site: s, a: s.addMaster(""), b: s.addMaster("")}
	s.startBalancer(2)
	s.awaitBalanced(true, p.a, p.b)
	p.web1 = s.NewMinion(labtest.Fleet, "web1", "max_event_size: 8000000\n").Join().Start() // or it trims its own returns
	s.Settle()
	p.a.AwaitPing(p.web1)
	p.client = s.login(s.apiURL)
	return p
}

// on returns the client with its token, at one master's own address.
func (p *pair) on(m *lab.Master) client { return client{p.urlOf(m), p.client.token} }

// start has one master publish a job for web1, and returns the jid.
func (p *pair) start(m *lab.Master, function string, arguments ...string) string {
	p.Helper()
	return p.must(p.on(m).first("/", lowstate("local_async", "web1", function, arguments...), "jid"))
}

func (p *pair) runner(m *lab.Master, function string, arguments ...string) string {
	p.Helper()
	return p.must(p.on(m).call("/", lowstate("runner", "", function, arguments...)))
}

func (p *pair) awaitResult(m *lab.Master, jid, part string) string {
	p.Helper()
	return p.comesToHave("job "+jid+" on "+m.ID, part, func() string { return p.runner(m, "jobs.lookup_jid", jid) })
}

func TestTwoMastersAreOneSalt(t *testing.T) {
	p := newPair(t, "rest_cherrypy")
	p.Step("history is the same on both", p.history)
	p.Step("events show once on both, in order, and one master acts", p.events)
	p.Step("salt-api works behind round robin", p.api)
	p.Step("a job outlives its bridge", p.bridgeRestart)
	if labtest.Long {
		p.Step("history holds what is large, odd or old", p.hardHistory)
		p.Step("history keeps to its time and its room", p.retention)
		p.Step("an orchestration hears a minion come back", p.reboot)
		p.Step("a scheduled run happens once", p.once)
		p.Step("jobs under load outlive their bridge", p.restartsUnderLoad)
		p.Step("a frozen bridge doubles no job", p.frozenBridge)
		p.Step("a master works without NATS, and catches up", p.withoutNATS)
		p.Step("a master that dies leaves its orchestration interrupted", p.death)
	}
	p.Step("a master that is told to go finishes first", p.scaleIn)
	if labtest.Long {
		p.Step("remove leaves a stock master, and a bridge sets that up", p.removal)
	}
}

func TestTornadoBehindRoundRobin(t *testing.T) {
	labtest.NeedLong(t)
	newPair(t, "rest_tornado").api()
}
