package watch

import (
	"crypto/rand"
	"flag"
	"net/http"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

var update = flag.Bool("update", false, "write docs/page.png")

func TestPageInABrowser(t *testing.T) {
	const hostile = `<img src=x onerror=document.title='owned'>`
	l := labtest.NewWithStandIns(t)
	b := newBrowser(t, l)
	l.StartCA()
	password, address := rand.Text(), l.Addr()
	page := l.Daemon("page", l.Saltgate, "page", "--dir", l.CADir, "--page-listen", address, "--page-password", password).Start()
	l.AwaitStatus("http://"+address, http.StatusUnauthorized)
	l.Proxy(l.URL, l.AddGateway("--plain-http", "--region", "eu-west"), l.AddGateway("--plain-http", "--region", "us-east"))
	master := l.AddMaster("--region", "eu-west")
	l.AddMaster("--region", "us-east")
	l.AddMinions("web1", hostile)
	l.NewMinion(labtest.Fleet, "db1", "").Join()
	l.Daemon(
		"bench", l.Saltgate, "bench", "--dir", l.CADir, "--fleet", labtest.Fleet, "--minions", "120", "--rate", "20", "--hold", "10m",
	).Start()
	l.Settle()

	b.open("http://admin:" + password + "@" + address)
	b.shows("#tiles", "122 of 123 minions connected", "2 of 2 gateways ready", "2 of 2 masters ready", "0 certificates near expiry")
	b.shows("#regions", "eu-west gateway gw1 ready", "master master2 ready")
	b.shows("#connections", "122 now", "ago now")
	b.shows("#certificates", "All are renewed on time")
	master.Async("web1", "no.such")
	jid := master.Async("*", "test.ping")
	b.shows("#jobs", "122 returned 1 waiting", "1 failed")
	if *update {
		b.screenshot("../../docs/page.png")
	}

	b.eval(`document.querySelector("#jobs a").click()`)
	b.shows("#job", jid)
	awaitScript := func() {
		b.Until("the page has loaded", func() error { return lab.Unless(b.eval("document.readyState") == "complete", "it has not") })
	}
	awaitScript()
	b.eval(`document.querySelector("input[value=waiting]").click()`)
	b.shows("#list", "db1 waiting 1 to 1 of 1")

	b.eval(`document.querySelector("nav a[href=minions]").click()`)
	b.shows("#found", "1 to 100 of 123")
	b.eval(`document.querySelector("a[rel=next]").click()`)
	b.shows("#found", "101 to 123 of 123")
	awaitScript()
	b.typeText("<IMG")
	b.shows("#list", "1 to 1 of 1", hostile+" default connected")
	if got := b.eval(`[document.title, document.querySelectorAll("main img").length]`); got != "Minions · Saltgate,0" {
		t.Errorf("a minion's id became markup: the title and the images are %s", got)
	}

	b.eval(`document.querySelector("nav a").click()`)
	b.shows("#tiles", "2 of 2 gateways")
	l.Gateways[1].Stop()
	b.shows("#regions", "Not running gateway gw2")
	page.Stop()
	b.shows("#lost", "does not answer")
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
