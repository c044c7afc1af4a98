package watch

import (
	"crypto/rand"
	"flag"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

var (
	update   = flag.Bool("update", false, "write docs/page.png")
	pictures = flag.String("pictures", "", "`directory` for pictures of each page")
)

const hostile = `<img src=x onerror=document.title='owned'>`

// tour is an operator's, of an installation with 120 simulated minions and a few others.
type tour struct {
	*browser
	url    string
	page   *lab.Process
	master *lab.Master
}

func TestPageInABrowser(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	password, address := rand.Text(), l.Addr()
	v := &tour{browser: newBrowser(t, l), url: "http://admin:" + password + "@" + address}
	l.StartCA()
	v.page = l.Daemon("page", l.Saltgate, "page", "--dir", l.CADir, "--page-listen", address, "--page-password", password).Start()
	l.AwaitStatus("http://"+address, http.StatusUnauthorized)
	l.Proxy(l.URL, l.AddGateway("--plain-http", "--region", "eu-west"), l.AddGateway("--plain-http", "--region", "us-east"))
	v.master = l.AddMaster("--region", "eu-west")
	l.AddMaster("--region", "us-east")
	l.AddMinions("web1", hostile, "web10")
	l.NewMinion(labtest.Fleet, "db1", "").Join()
	l.Daemon(
		"bench", l.Saltgate, "bench", "--dir", l.CADir, "--fleet", labtest.Fleet, "--minions", "120", "--rate", "40", "--hold", "10m",
	).Start()
	l.Settle()
	for _, step := range []struct {
		name string
		run  func()
	}{
		{"one minion that is away is listed, and is no alarm", v.overview},
		{"a link to web1 leads to web1", v.links},
		{"jobs can be filtered", v.jobs},
		{"a phone shows verdicts first", v.phone},
		{"a minion's id stays text", v.searching},
		{"focus and selection outlast a change of the list", v.focus},
		{"the way back keeps the place", v.goingBack},
		{"a wrong address leads back", v.wrongAddress},
		{"each minion counts once when a gateway dies", v.gatewayDeath},
		{"errors clear", v.outage},
	} {
		labtest.Step(t, l, step.name, step.run)
	}
}

func (v *tour) overview() {
	v.open(v.url)
	v.shows("#tiles", "123 of 124 minions can be commanded", "2 of 2 gateways work", "2 of 2 masters work", "0 certificates near expiry")
	v.shows("#verdict", "All is well")
	v.shows("#troubles", "no cause for alarm", "down minion db1", "its shim has not connected", "start saltgate-shim")
	v.shows("#regions", "eu-west gateway gw1 well", "master master2 well")
	v.shows("#connections", "123 now", "ago now")
	v.shows("#certificates", "All are renewed on time")
	v.master.Async("web1", "no.such")
	v.master.Async("*", "test.ping")
	v.shows("#jobs", "1 waiting 123 returned", "1 failed")
	v.picture("overview")
	if *update {
		v.screenshot("../../docs/page.png")
	}
}

func (v *tour) links() {
	v.open(v.url + "/jobs?outcome=failed")
	v.click("#list td a")
	v.click("#list th a")
	v.shows("#verdict", "web1 is well")
	v.shows("#jobs", "1 returned", "1 failed")
	v.shows("#events", "it has connected to gateway")
	v.is(`document.body.innerText.includes("web10")`, "false")
	v.picture("minion")
}

const jobRows = `document.querySelectorAll("#list tr[data-key]").length`

func (v *tour) jobs() {
	var last string
	for range 50 {
		last = v.master.Async("web10", "test.ping")
	}
	v.open(v.url + "/jobs")
	v.is(jobRows, "50")
	v.picture("jobs")
	v.click("a[rel=next]")
	v.is(jobRows, "2")
	v.typeText("minion", "db1")
	v.is(jobRows, "1")
	v.open(v.url + "/jobs")
	v.typeText("jid", last)
	v.is(jobRows, "1")
	v.shows("#list", last)
}

func (v *tour) phone() {
	v.resize(360, 640)
	defer v.resize(1200, 840)
	for _, page := range []string{"", "minions", "events", "jobs?minion=db1"} {
		v.open(v.url + "/" + page)
		v.is(`document.documentElement.scrollWidth`, "360")
		v.picture("phone-" + regexp.MustCompile(`^\w*`).FindString(page))
	}
	v.click("#list td a")
	const isOnScreen = `(box => box.left >= 0 && box.right <= 360 && box.bottom <= 640)(document.querySelector(%q).getBoundingClientRect())`
	for _, selector := range []string{"#outcomes", "#list td .state"} {
		v.is(fmt.Sprintf(isOnScreen, selector), "true")
	}
	v.shows("#list tr[data-key]", "db1") // the worst comes first
	v.picture("phone-job")
}

func (v *tour) searching() {
	v.open(v.url + "/minions")
	v.shows("#found", "1 to 100 of 124")
	v.picture("minions")
	v.click("a[rel=next]")
	v.shows("#found", "101 to 124 of 124")
	v.typeText("q", "<IMG")
	v.shows("#list", "1 to 1 of 1", "well "+hostile+" default")
	v.is(`[document.title, document.querySelectorAll("main img").length]`, "Minions · Saltgate,0")
}

func (v *tour) focus() {
	v.open(v.url + "/minions?q=web")
	const web10 = `document.querySelector("a[href$='id=web10']")`
	v.eval(web10 + `.focus()`)
	v.eval(`getSelection().selectAllChildren(` + web10 + `)`)
	v.NewMinion(labtest.Fleet, "web0", "").Join()
	v.shows("#list", "down web0", "1 to 3 of 3")
	v.is(`[document.activeElement.textContent, getSelection()]`, "web10,web10")
}

func (v *tour) goingBack() {
	v.open(v.url + "/minions")
	v.typeText("q", "bench")
	v.shows("#found", "1 to 100 of 120")
	v.eval(`scrollTo(0, 1500)`)
	v.awaitRefresh()
	v.is(`scrollY`, "1500")
	v.click("#list tr:nth-child(55) a")
	v.shows("#verdict", "is well")
	v.eval(`history.back()`)
	v.shows("#found", "1 to 100 of 120")
	v.is(`[document.getElementById("q").value, scrollY]`, "bench,1500")
}

func (v *tour) wrongAddress() {
	v.AwaitStatus(v.url+"/no/such/page", http.StatusNotFound)
	v.open(v.url + "/no/such/page")
	v.shows("#missing", "there is no page at this address")
	v.picture("missing")
	v.click("#missing a")
	v.shows("#verdict", "All is well")
}

func (v *tour) gatewayDeath() {
	v.open(v.url)
	v.Gateways[1].Kill()
	v.shows("#verdict", "Degraded", "gateway gw2", "What to do")
	v.shows("#connections", "123 now")
	if top, _ := strconv.Atoi(v.eval(`document.querySelector(".axis span").textContent`)); top != 123 {
		v.Errorf("the chart goes up to %d, and 123 minions have connected", top)
	}
	v.picture("degraded")
	v.open(v.url + "/events?kind=failover")
	v.shows("#list", "it has moved from gateway gw2 to gw1")
	v.picture("events")
	v.Gateways[1].Start()
}

func (v *tour) outage() {
	v.open(v.url + "/jobs?outcome=failed")
	v.click("#list td a")
	v.Centre.Stop()
	v.shows("#missing", "neither the CA nor NATS answers")
	v.Centre.Start()
	v.shows("#outcomes", "1 failed")

	v.open(v.url)
	v.shows("#verdict", "All is well")
	v.Centre.Stop()
	v.shows("#verdict", "Unknown", "neither the CA nor NATS answers")
	v.is(`document.querySelectorAll(".well").length`, "0")
	v.picture("unknown")
	v.page.Stop()
	v.shows("#lost", "does not answer")
	v.picture("lost")
	v.Centre.Start()
	v.page.Start()
	v.shows("#verdict", "All is well")
	v.is(`[...document.querySelectorAll(".alarm, #lost")].filter(e => !e.hidden).length`, "0")
}

func TestPageNamesACertificateThatIsNotRenewed(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	address := l.Addr()
	l.StartCA("--cert-lifetime", "10s", "--page-listen", address)
	l.Admin("ca", "issue", "--id", "asleep", "--out", l.Path("asleep"))
	b := newBrowser(t, l)
	l.AwaitStatus("http://"+address, http.StatusUnauthorized)
	link := l.Admin("page", "link", "http://"+address)
	l.AwaitStatus(link, http.StatusSeeOther)
	b.open(link)
	b.shows("#certificates", "asleep minion of default", "1 should have been renewed")
}
