package onesalt

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

// strand kills the bridge once a job is in the ledger, and before that is queued. The job adds a line to a file.
func (p *pair) strand(file string) (jid string) {
	p.Helper()
	metrics := strings.Replace(p.readyURL(p.a), "/readyz", "/metrics", 1)
	p.Centre.Signal(syscall.SIGSTOP)
	jid = p.a.Async("web1", "cmd.run", "echo ran >> "+file)
	p.comesToHave("the bridge's backlog", "saltgate_bridge_jobs_waiting 1", func() string { return p.Fetch(metrics) })
	p.a.Bridge.Signal(syscall.SIGSTOP) // NATS may drop what a dead client has sent
	p.Centre.Signal(syscall.SIGCONT)
	p.comesToHave("the ledger", jid, func() string { return p.TryAdmin("jobs", "--json").Out })
	p.a.Bridge.Kill()
	return jid
}

// recoverBridge returns once the bridge is back, and the minion has been through all earlier jobs.
func (p *pair) recoverBridge() {
	p.Helper()
	p.restartBridge(p.a)
	p.Settle()
	p.a.AwaitPing(p.web1)
}

func TestABridgeDiesBetweenListingAJobAndQueuingIt(t *testing.T) {
	labtest.NeedLong(t)
	p := newPair(t, "rest_cherrypy")
	p.Admin("ca", "fleet", labtest.Fleet, "--job-expiry", "5m")
	p.Step("the job runs once", func() {
		jid := p.strand(p.Path("stranded"))
		p.recoverBridge()
		p.awaitResult(p.b, jid, "web1")
		p.Want("the runs", labtest.Read(p.Path("stranded")), "ran")
	})
	p.Step("a job that has been queued as well does not run again", func() {
		own := filepath.Join(p.a.Dir, "cache", "saltgate")
		jid := p.strand(p.Path("twice"))
		p.Run("cp", "-a", own, p.Path("left"))
		p.recoverBridge()
		p.awaitResult(p.b, jid, "web1")
		p.a.Bridge.Kill()
		p.Run("cp", "-aT", p.Path("left"), own)
		p.recoverBridge()
		p.Want("the runs", labtest.Read(p.Path("twice")), "ran")
	})
	// The dead bridge's entry could reach the ledger at any moment, so the next one must not make a second job of it.
	p.Step("a job that is not in the ledger yet is queued as it was sealed", func() {
		p.Centre.Signal(syscall.SIGSTOP)
		jid := p.a.Async("web1", "cmd.run", "echo ran >> "+p.Path("unlisted"))
		p.Until("the bridge has sealed it", func() error {
			_, err := os.Stat(filepath.Join(p.a.Dir, "cache", "saltgate", "outgoing"))
			return err
		})
		p.a.Bridge.Kill()
		p.Centre.Kill()
		killed := time.Now()
		p.Centre.Start()
		p.recoverBridge()
		p.awaitResult(p.b, jid, "web1")
		p.Want("the runs", labtest.Read(p.Path("unlisted")), "ran")
		if issued := p.job(jid).Issued; issued.After(killed) {
			p.Errorf("it was sealed anew at %s", issued)
		}
	})
	p.Step("a job that is cancelled meanwhile does not run", func() {
		jid := p.strand(p.Path("cancelled"))
		p.Admin("jobs", "cancel", jid)
		p.recoverBridge()
		if _, err := os.Stat(p.Path("cancelled")); err == nil {
			p.Errorf("it has run")
		}
	})
	p.Step("a job that expires meanwhile is named in the log", func() {
		p.Admin("ca", "fleet", labtest.Fleet, "--job-expiry", "5s")
		p.Settle()
		jid := p.strand(p.Path("expired"))
		expires := p.job(jid).Expires
		p.Until("it has expired", func() error { return lab.Unless(time.Now().After(expires), "it expires at %s", expires) })
		p.restartBridge(p.a)
		p.a.Bridge.Says(`msg="job may not have been queued" jid=` + jid)
	})
}

func TestALoginWorksBeforeTheMasterIsRestarted(t *testing.T) {
	labtest.NeedLong(t)
	p := newPair(t, "rest_tornado") // it makes tokens by itself, where rest_cherrypy asks the master
	p.Run(p.Saltgate, "master", "remove", "--master-config", p.b.Dir)
	p.apis[p.b].Stop()
	p.restartMaster(p.b)

	// The bridge now meets a stock master that is running, and salt-api is restarted first.
	p.Check(os.Remove(filepath.Join(p.b.Dir, "pki", "saltgate-removed")))
	p.b.AwaitBridge("asking for a restart", func(b admin.Bridge) bool { return strings.Contains(b.Notice, "restart salt-master") })
	p.apis[p.b].Start()
	p.Until("salt-api answers", func() error {
		return lab.Unless(lab.Get(p.urlOf(p.b)+"/login") != 0, "it does not")
	})
	early := p.login(p.urlOf(p.b))
	// The master checks the token as it publishes. The result is left aside, as salt-api may not hear a restarted master's events.
	ping := lowstate("local_async", "web1", "test.ping")
	p.WantIn("a call before the master's restart", p.must(early.call("/", ping)), `"jid":`)

	p.restartMaster(p.b)
	p.WantIn("a call after it", p.must(early.call("/", ping)), `"jid":`)
	late := p.login(p.urlOf(p.b))
	p.WantIn("a new login, on the other master", p.must(client{p.urlOf(p.a), late.token}.call("/", ping)), `"jid":`)
}
