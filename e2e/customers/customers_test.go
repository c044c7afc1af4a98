// Package customers follows docs/providers.md: one installation serves two customers, who cannot see or command each other.
package customers

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/minionshim"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

// customer has a master, a minion web1, an operator and a viewer. Its name is in all that it has.
type customer struct {
	*lab.Lab
	name             string
	operator, viewer string // their directories
	master           *lab.Master
	web1             *lab.Minion
	jid              string
	bridgeMetrics    string
	unused           caapi.TokenResponse
}

func (c customer) try(dir string, args ...string) lab.Result {
	return c.Try(slices.Concat([]string{c.Saltgate}, args, []string{"--dir", dir})...)
}

// run runs saltgate as the operator.
func (c customer) run(args ...string) string {
	c.Helper()
	return c.Run(slices.Concat([]string{c.Saltgate}, args, []string{"--dir", c.operator})...)
}

// newCustomer is made by the provider's portal, which hands over one token. The customer does the rest.
func newCustomer(p portal, name string) *customer {
	c := &customer{Lab: p.Lab, name: name, operator: p.Path(name, "operator"), viewer: p.Path(name, "viewer")}
	p.call("/v1/fleets/create", `{"fleet": "`+name+`"}`)
	c.run("login", "--token", p.token(`"role": "operator", "fleet": "`+name+`", "id": "boss-of-`+name+`"`))
	p.Run(p.Saltgate, "login", "--dir", c.viewer, "--token", c.run("ca", "token", "--role", "viewer"))

	c.master = p.NewMaster(name)
	if p.Real {
		c.master.SetUp()
	}
	c.master.Daemon.Start()
	c.master.Bridge.Args = append(c.master.Bridge.Args, "--token", c.run("ca", "token", "--role", "bridge", "--id", c.master.ID))
	c.bridgeMetrics = p.Addr()
	c.master.Bridge.Args = append(c.master.Bridge.Args, "--metrics-listen", c.bridgeMetrics)
	c.master.Bridge.Start()
	c.web1 = p.NewMinion(name, "web1", "")
	p.Run(c.web1.JoinCommand("--token", c.run("ca", "token", "--id", "web1"))...)
	c.web1.Start()
	p.Settle()

	c.jid = c.master.Async("web1", "test.echo", "secret of "+name)
	p.Until("the job has returned", func() error {
		return lab.Unless(strings.Contains(c.try(c.operator, "jobs", c.jid).Out, "returned"), "it has not")
	})
	c.unused = lab.Decode[caapi.TokenResponse](p.Lab,
		newPortal(p.Lab, c.operator).call("/v1/tokens/create", `{"role": "minion", "id": "db-of-`+name+`", "uses": 1, "ttl_seconds": 600}`))
	return c
}

// site has the customers acme and zenith.
type site struct {
	labtest.Scenario
	portal       portal
	acme, zenith *customer
	pageURL      string
	metrics      map[string]string // the address of each part
}

func TestTwoCustomers(t *testing.T) {
	s := site{Scenario: labtest.Scenario{Lab: labtest.New(t), Whole: t}}
	page := s.Addr()
	s.pageURL = "http://" + page
	s.metrics = map[string]string{"ca": s.Addr(), "gateway": s.Addr()}
	s.StartCA("--page-listen", page, "--metrics-listen", s.metrics["ca"])
	s.Proxy(s.URL, s.AddGateway("--plain-http", "--metrics-listen", s.metrics["gateway"]))
	s.portal = newPortal(s.Lab, filepath.Join(s.CADir, "admin"))
	s.acme, s.zenith = newCustomer(s.portal, "acme"), newCustomer(s.portal, "zenith")

	s.Step("the API has pages, and one shape of error", s.api)
	s.Step("a customer sees all of its own, and nothing else", s.seeing)
	s.Step("no method reaches into another fleet", s.reaching)
	s.Step("a hostile bridge gains nothing from NATS", s.hostileBridge)
	s.Step("a fleet that floods NATS is shut out", s.flood)
	s.Step("so is one that asks for readers without limit", s.pushReader)
	s.Step("each quota stops one fleet alone", s.quotas)
	s.Step("a viewer only looks", s.looking)
	s.Step("an operator cancels a job and revokes a token", s.managing)
	s.Step("the page has its reader's rights", s.page)
	s.Step("a mistyped fleet is named, and can be deleted", s.typo)
	s.Step("a suspended fleet comes back by itself", s.suspension)
	s.Step("a bridge cannot aim a stream at a gateway", s.streamIntoGateway)
	s.Step("a fleet is deleted, and the other does not notice", s.deletion)
}

func (s site) wantWithout(what, got string, parts ...string) {
	s.Helper()
	for _, part := range parts {
		if strings.Contains(got, part) {
			s.Errorf("%s has %q in it: %.2000s", what, part, got)
		}
	}
}

func (s site) api() {
	for _, path := range []string{"/v1/fleets/list", "/v1/members/list", "/v1/tokens/list", "/v1/jobs/list", "/v1/audit/list", "/v1/minions/list"} {
		whole := lab.Decode[struct{ Items []json.RawMessage }](s.Lab, s.portal.call(path, "{}")).Items
		paged := s.portal.pages(path)
		if len(whole) < 2 || len(paged) != len(whole) || len(slices.Compact(paged)) != len(whole) {
			s.Errorf("%s has %d items, and its pages have %q", path, len(whole), paged)
		}
	}
	for _, c := range []struct {
		path, request string
		want          int
	}{
		{"/v1/fleets/create", `{"fleet": "acme"}`, http.StatusForbidden},
		{"/v1/fleets/create", `{"feet": "new"}`, http.StatusBadRequest},
		{"/v1/fleets/create", `[`, http.StatusBadRequest},
		{"/v1/fleets/list", `{"cursor": "?"}`, http.StatusForbidden},
		{"/v2/fleets/list", `{}`, http.StatusNotFound},
	} {
		if status, answer := s.portal.try(c.path, c.request); status != c.want || !strings.Contains(answer, `"hint"`) {
			s.Errorf("%s with %s: %d %s", c.path, c.request, status, answer)
		}
	}
}

func (s site) seeing() {
	for command, own := range map[string]string{
		"status": s.acme.master.ID, "minions": "connected", "jobs": s.acme.jid, "jobs " + s.acme.jid: s.acme.jid, "ca list": "boss-of-acme",
		"ca inspect web1": "acme", "ca tokens": "db-of-acme", "ca audit": "boss-of-acme", "ca audit --export": "create-fleet",
		"ca fleet": "acme", "ca fleet acme": `"used"`, "fleets list": "acme", "ca deletions": "[]",
	} {
		got := s.acme.run(append(strings.Fields(command), "--json")...)
		s.WantIn(command, got, own)
		s.wantWithout(command, got, "zenith", `"default"`, s.zenith.master.ID, s.zenith.jid, s.acme.unused.Token)
	}
	status := lab.Decode[admin.Status](s.Lab, s.acme.run("status", "--json"))
	s.Want("the connections that acme sees", fmt.Sprint(status.Gateways[0].Connections), "1")
	s.wantWithout("an operator's identity", labtest.Read(s.acme.operator, "identity.json"), s.CAAddr, s.NATSAddr)
	if s.Real {
		s.WantIn("the job", s.acme.run("jobs", s.acme.jid), "secret of acme")
	}
}

// reaching tries every method, with all that acme could know of zenith.
func (s site) reaching() {
	hostile := newPortal(s.Lab, s.acme.operator)
	for path, method := range hostile.api.Paths {
		status, there := hostile.try(path, `{"fleet": "zenith"}`)
		_, nowhere := hostile.try(path, `{"fleet": "nowhere"}`)
		if status != http.StatusForbidden || there != nowhere {
			s.Errorf("%s for another fleet: %d %s, and for none: %s", path, status, there, nowhere)
		}
		if !slices.Contains(method.Post.Roles, identity.Operator) {
			s.WantIn(path, there, "may not do this")
		}
	}
	for _, c := range [][2]string{
		{"/v1/tokens/create", `{"role": "admin", "uses": 1, "ttl_seconds": 60}`},
		{"/v1/tokens/create", `{"role": "admin", "fleet": "_", "uses": 1, "ttl_seconds": 60}`},
		{"/v1/tokens/create", `{"role": "gateway", "uses": 1, "ttl_seconds": 60}`},
		{"/v1/tokens/revoke", `{"id": "` + s.zenith.unused.ID + `"}`},
		{"/v1/members/revoke", `{"id": "boss-of-zenith"}`},
		{"/v1/members/revoke", `{"role": "gateway", "id": "` + s.Gateways[0].ID + `"}`},
		{"/v1/jobs/get", `{"jid": "` + s.zenith.jid + `"}`},
		{"/v1/jobs/cancel", `{"jid": "` + s.zenith.jid + `"}`},
	} {
		if status, answer := hostile.try(c[0], c[1]); status != http.StatusForbidden {
			s.Errorf("%s with %s: %d %s", c[0], c[1], status, answer)
		}
	}
	s.wantWithout("acme's audit log", s.acme.run("ca", "audit", "--json"), "db-of-zenith", `"fleet": "zenith"`)
	s.WantIn("zenith's tokens", s.zenith.run("ca", "tokens"), s.zenith.unused.ID)
	for _, command := range []string{"page"} {
		labtest.Refused(s, s.acme.try(s.acme.operator, command), "for admins")
	}
}

func (s site) looking() {
	viewer := newPortal(s.Lab, s.acme.viewer)
	for path, method := range viewer.api.Paths {
		status, answer := viewer.try(path, `{}`)
		lacksRights := status == http.StatusForbidden && strings.Contains(answer, "may not do this")
		if lacksRights == slices.Contains(method.Post.Roles, identity.Viewer) {
			s.Errorf("%s is for %v, and a viewer gets %s", path, method.Post.Roles, answer)
		}
	}
	job := s.acme.try(s.acme.viewer, "jobs", s.acme.jid).Out
	s.WantIn("a viewer's job", job, "returned")
	s.wantWithout("a viewer's job", job, "secret of")
	labtest.Refused(s, s.acme.try(s.acme.viewer, "ca", "revoke", "web1"), "may not do this")
}

func (s site) managing() {
	c := s.acme
	c.web1.Shim.Stop()
	jid := c.master.Async("web1", "test.ping")
	s.Until("the job is cancelled", func() error {
		r := c.try(c.operator, "jobs", "cancel", jid)
		return lab.Unless(r.Status == 0, "%+v", r)
	})
	c.web1.Shim.Start()
	records := lab.Decode[[]caapi.AuditRecord](s.Lab, s.Admin("ca", "audit", "--json"))
	if !slices.ContainsFunc(records, func(a caapi.AuditRecord) bool {
		return a.Action == "cancel" && a.Detail == jid && strings.Contains(a.By, "boss-of-acme")
	}) {
		s.Errorf("the audit log does not say who has cancelled %s", jid)
	}

	leaked := c.run("ca", "token", "--id", "leaked")
	tokens := lab.Decode[[]caapi.Token](s.Lab, c.run("ca", "tokens", "--json"))
	s.wantWithout("the tokens", c.run("ca", "tokens", "--revoke", tokens[len(tokens)-1].ID), "leaked")
	labtest.Refused(s, s.NewMinion(c.name, "leaked", "").TryJoin("--token", leaked), "revoked")
	s.Settle()
}

// browse opens a link, and then a path, as a browser would.
func (s site) browse(link, path string) string {
	jar, err := cookiejar.New(nil)
	s.Check(err)
	browser := &http.Client{Jar: jar, Timeout: lab.Patience, Transport: &http.Transport{DisableKeepAlives: true}}
	var text []byte
	for _, url := range []string{link, s.pageURL + path} {
		resp, err := browser.Get(url) //nolint:noctx // it has a time limit
		s.Check(err)
		text, err = io.ReadAll(resp.Body)
		s.Check(errors.Join(err, resp.Body.Close()))
	}
	return string(text)
}

func (s site) page() {
	link := s.acme.try(s.acme.viewer, "page", "link", s.pageURL).Out
	for path, own := range map[string]string{
		"/": s.acme.master.ID, "/minions": "acme", "/job?jid=" + s.acme.jid: "web1", "/job?fleet=zenith&jid=" + s.zenith.jid: "no job has",
	} {
		got := s.browse(link, path)
		s.WantIn(path, got, own)
		s.wantWithout(path, got, "zenith", s.zenith.master.ID)
	}
	s.WantIn("an admin's page", s.browse(s.Admin("page", "link", s.pageURL), "/minions"), "zenith")
	s.WantIn("the page with no link", s.browse(s.pageURL, "/"), "needs a login")

	viewers := lab.Decode[[]caapi.Entry](s.Lab, s.acme.run("ca", "list", "--role", "viewer", "--json"))
	s.acme.run("ca", "revoke", viewers[0].ID)
	s.AwaitStatus(link, http.StatusUnauthorized)
	labtest.Refused(s, s.acme.try(s.acme.viewer, "status"), "revoked")
}

func (s site) typo() {
	made := s.TryAdmin("ca", "token", "--fleet", "zenth", "--id", "typo")
	s.WantIn("the notice", made.Err, "made the fleet zenth. The nearest other is zenith")
	labtest.Refused(s, s.TryAdmin("fleets", "delete", "zenth"), "cannot be undone")
	s.Admin("fleets", "delete", "zenth", "--yes")
	s.Until("its name is free", func() error { return lab.Unless(!strings.Contains(s.Admin("fleets", "list"), "zenth"), "it is not") })
	s.Admin("fleets", "create", "zenth")
	labtest.Refused(s, s.NewMinion("zenth", "typo", "").TryJoin("--token", made.Out), "revoked")
	labtest.Refused(s, s.TryAdmin("fleets", "delete", "default", "--yes"), "always there")
	labtest.Refused(s, s.TryAdmin("fleets", "suspend", "nowhere"), "no fleet")
}

func (c customer) awaitCutOff(why string) {
	c.web1.Await("cut off", func(s minionshim.Status) bool { return !s.Connected && strings.Contains(s.Problem, why) })
}

func (s site) suspension() {
	c := s.acme
	s.portal.call("/v1/fleets/suspend", `{"fleet": "acme"}`)
	c.awaitCutOff("suspended")
	c.master.AwaitBridge("shut out", func(b admin.Bridge) bool { return !b.Running })
	s.WantIn("what its operator sees", c.run("fleets", "list"), "suspended")
	labtest.Refused(s, c.try(c.operator, "ca", "token"), "suspended")
	labtest.Refused(s, s.NewMinion(c.name, "db-of-acme", "").TryJoin("--token", c.unused.Token), "suspended")
	s.zenith.master.Ping(s.zenith.web1)

	s.portal.call("/v1/fleets/resume", `{"fleet": "acme"}`)
	s.Settle()
	c.master.Ping(c.web1)
}

// stored returns the directories of a fleet's streams.
func (s site) stored(fleet string) []string {
	own, _ := filepath.Glob(filepath.Join(s.CADir, "nats", "jetstream", "*", "streams", "SG_*_"+fleet))
	return own
}

func (s site) deletion() {
	c, before := s.acme, s.zenith.web1.Status().Since
	s.WantIn("what is stored of acme", fmt.Sprint(s.stored("acme")), "SG_history_acme")
	s.portal.call("/v1/fleets/delete", `{"fleet": "acme"}`)
	s.Until("it is erased", func() error {
		state := s.portal.call("/v1/fleets/list", `{"fleet": "acme"}`)
		return lab.Unless(strings.Contains(state, `"state":"deleted"`) && len(s.stored("acme")) == 0, "%s has %q", state, s.stored("acme"))
	})
	c.awaitCutOff("deleted")
	labtest.Refused(s, c.try(c.operator, "status"), "deleted")
	labtest.Refused(s, s.NewMinion(c.name, "db-of-acme", "").TryJoin("--token", c.unused.Token), "revoked")
	labtest.Refused(s, s.TryAdmin("fleets", "create", "acme"), "has been deleted")
	labtest.Refused(s, s.TryAdmin("ca", "token", "--fleet", "acme"), "has been deleted")

	s.zenith.master.Ping(s.zenith.web1)
	s.WantIn("zenith's old job", s.zenith.run("jobs", s.zenith.jid), "returned")
	s.Want("since when zenith's minion has been connected", s.zenith.web1.Status().Since.String(), before.String())
}
