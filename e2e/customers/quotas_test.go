package customers

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/minionshim"
)

func (s site) quotas() {
	labtest.Refused(s, s.acme.try(s.acme.operator, "ca", "fleet", "acme", "--max-minions", "5"), "may not do this")
	labtest.Refused(s, s.TryAdmin("ca", "fleet", "acme", "--max-minions", "0"), "1 or more")
	s.limitMinionsAndConnections()
	s.limitJobs()
	s.limitStorage()
	s.limitRates()

	shown := lab.Decode[[]struct {
		caapi.Fleet
		Used admin.Usage
	}](s.Lab, s.acme.run("ca", "fleet", "acme", "--json"))[0]
	if u := shown.Used; u.Minions != 1 || u.Connections != 1 || u.Jobs == 0 || u.InFlight == 0 || u.Stored == 0 || shown.Quotas.Minions != 2 {
		s.Errorf("acme uses %+v of %+v", u, shown.Quotas)
	}
	s.WantIn("the table", strings.Join(strings.Fields(s.acme.run("ca", "fleet", "acme")), " "), "QUOTA USED LIMIT minions 1 2")
	s.portal.call("/v1/fleets/set", `{"fleet": "acme", "quotas": {"minions": 100, "connections": 100, "stored_bytes": 100000000}}`)
	for _, address := range []string{s.metrics["ca"], s.metrics["gateway"], s.zenith.bridgeMetrics} {
		s.wantWithout("the metrics", s.Fetch("http://"+address+"/metrics"), `quota_refusals_total{fleet="zenith"`)
	}
}

// noise is text that compresses to three quarters of its size.
func noise(size int) string {
	random := make([]byte, size*3/4)
	rand.Read(random)
	return "x" + base64.StdEncoding.EncodeToString(random)
}

// awaitRefusal waits for the metric of a part at address.
func (s site) awaitRefusal(address string, quota record.Quota) {
	s.Helper()
	want := fmt.Sprintf(`quota_refusals_total{fleet="acme",quota=%q}`, quota)
	s.Until("the refusal is counted", func() error {
		return lab.Unless(strings.Contains(s.Fetch("http://"+address+"/metrics"), want), "there is no %s", want)
	})
}

func (s site) limitMinionsAndConnections() {
	c := s.acme
	s.Admin("ca", "fleet", "acme", "--max-minions", "1", "--max-connections", "1")
	token, second := c.run("ca", "token", "--id", "web2"), s.NewMinion(c.name, "web2", "")
	labtest.Refused(s, second.TryJoin("--token", token), "quota minions")
	s.awaitRefusal(s.metrics["ca"], record.MinionsQuota)

	s.Admin("ca", "fleet", "acme", "--max-minions", "2")
	s.Run(second.JoinCommand("--token", token)...) // the refusal has not spent it
	second.Shim.Start()
	second.Await("turned away", func(s minionshim.Status) bool { return strings.Contains(s.Problem, "quota connections") })
	s.awaitRefusal(s.metrics["gateway"], record.ConnectionsQuota)
	second.Shim.Stop()
	c.run("ca", "revoke", "web2")

	c.web1.Shim.Stop() // one who is within the quota gets back in
	c.web1.Shim.Start()
	s.Settle()
}

// limitJobs leaves no room for a second large job, in acme alone.
func (s site) limitJobs() {
	s.Admin("ca", "fleet", "acme", "--max-in-flight-mib", "1")
	large := make([]string, 7) // an argument of a command has a limit of its own
	for i := range large {
		large[i] = noise(120_000)
	}
	publish := func(c *customer) string { return c.master.Async(append([]string{"web1", "test.arg"}, large...)...) }
	awaitVerdict := func(c *customer, jid string, want message.Verdict) {
		s.Until("the job is "+string(want), func() error {
			got := c.try(c.viewer, "jobs", jid).Out
			return lab.Unless(strings.Contains(got, string(want)), "%s", got)
		})
	}
	awaitVerdict(s.acme, publish(s.acme), message.Returned)
	events := s.acme.master.Listen()
	refused := publish(s.acme)
	awaitVerdict(s.acme, refused, message.Unsent)
	events.Await("saltgate/job/" + refused + "/unsent")
	s.acme.master.Bridge.Says("quota in-flight-mib")
	s.awaitRefusal(s.acme.bridgeMetrics, record.InFlightQuota)
	s.acme.master.Ping(s.acme.web1)
	for range 2 {
		awaitVerdict(s.zenith, publish(s.zenith), message.Returned)
	}
}

func (s site) limitStorage() {
	if !s.Real {
		return
	}
	c := s.acme
	s.Write(s.Path("mine.txt"), noise(1_000_000))
	s.Admin("ca", "fleet", "acme", "--max-stored-mib", "1")
	c.master.Async("web1", "mine.send", "large", "mine_function=file.read", s.Path("mine.txt"))
	s.awaitRefusal(c.bridgeMetrics, record.StoredQuota)

	s.Admin("ca", "fleet", "acme", "--max-stored-mib", "10")
	s.Until("the mine is stored", func() error {
		used := lab.Decode[admin.Usage](s.Lab, s.portal.call("/v1/fleets/usage", `{"fleet": "acme"}`))
		return lab.Unless(used.Stored > 690_000, "%+v", used)
	})
	labtest.Refused(s, s.TryAdmin("ca", "fleet", "acme", "--max-stored-mib", "1"), "would not fit")
}

// limitRates uses up ten seconds' worth of each rate.
func (s site) limitRates() {
	c := s.acme
	s.Admin("ca", "fleet", "acme", "--max-enrolments-per-second", "1", "--max-jobs-per-second", "1", "--max-requests-per-second", "1")
	s.Until("an enrolment is refused", func() error {
		var r lab.Result
		for range 20 { // with no pause, in which the quota would recover
			r = s.TryAdmin("ca", "issue", "--role", "operator", "--fleet", "acme", "--id", rand.Text(), "--out", s.Path(rand.Text()))
			if r.Status != 0 {
				break
			}
		}
		return lab.Unless(strings.Contains(r.Err, "quota enrolments-per-second"), "%+v", r)
	})
	s.awaitRefusal(s.metrics["ca"], record.EnrolmentsQuota)
	if s.Real {
		const publish = "import sys, salt.client\nc = salt.client.LocalClient(sys.argv[1])\nfor _ in range(30): c.cmd_async('web1', 'test.ping')"
		s.Run(c.master.Salt.Python(), "-c", publish, filepath.Join(c.master.Dir, "master"))
		s.awaitRefusal(c.bridgeMetrics, record.JobsQuota)
		s.awaitRefusal(s.metrics["gateway"], record.RequestsQuota)
	}
	s.zenith.master.Ping(s.zenith.web1)
	s.Admin("ca", "fleet", "acme", "--max-enrolments-per-second", "200", "--max-jobs-per-second", "500", "--max-requests-per-second", "20000")
	c.master.AwaitPing(c.web1)
}
