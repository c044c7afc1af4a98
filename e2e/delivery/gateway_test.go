package delivery

import (
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestGatewayShedsAndDrains(t *testing.T) {
	l := labtest.New(t)
	startEdge(l, "--drain", "2m")
	viaRelay := l.Addr()
	toNATS := startRelay(l, viaRelay, l.NATSAddr)
	second, first := l.Gateways[0], l.AddGateway("--nats-url", "tls://"+viaRelay)
	master, m := l.AddMaster(), addMinion(l, "m", "", "--url", first.URL())
	settle(l)
	m.Await("at the first gateway", at(first))

	t.Log("the first gateway loses NATS without notice")
	toNATS.set(silent)
	started := time.Now()
	jid := master.Async("m", "test.ping")
	l.AwaitStatus(first.URL()+"/readyz", http.StatusServiceUnavailable)
	t.Logf("it turned unready after %s", time.Since(started).Round(time.Second/10))
	if status := lab.Get(first.URL() + "/healthz"); status != http.StatusOK {
		t.Errorf("/healthz answers %d", status)
	}
	before := m.Await("at the second gateway", at(second))
	t.Logf("its shim was at the other after %s", time.Since(started).Round(time.Second/10))
	awaitVerdicts(l, jid, "m returned 0")
	toNATS.set(sound)
	first.AwaitReady()
	l.Until("both gateways are heard", func() error {
		s := l.Status()
		return lab.Unless(s.Gateways[0].Ready && s.Gateways[1].Ready, "%+v", s)
	})

	t.Log("the second drains, and holds on to a shim that is slow to move")
	m.Shim.Signal(syscall.SIGSTOP)
	second.Signal(syscall.SIGTERM)
	l.AwaitStatus(second.URL()+"/readyz", http.StatusServiceUnavailable)
	if row := awaitMinion(l, "m", "connected"); row.Gateway != second.ID {
		t.Errorf("during the drain the minion shows as %+v", row)
	}
	m.Shim.Signal(syscall.SIGCONT)
	if status := second.Wait(); status != 0 {
		t.Errorf("the gateway ended with status %d", status)
	}
	if after := m.Await("at the first gateway", at(first)); after.Counters["connection lost"] != before.Counters["connection lost"] {
		t.Errorf("the shim lost its connection before it had another: %+v", after)
	}
	master.Ping(m)
}

func TestShimLeavesABlackHole(t *testing.T) {
	if !labtest.Long {
		labtest.Skip(t, "it waits 40 s; set SALTGATE_E2E_LONG=1")
	}
	l := labtest.New(t)
	startEdge(l)
	hole := l.Addr()
	line := startRelay(l, hole, l.Gateways[0].Addr)
	l.Admin("ca", "fleet", "--job-expiry", "10m")
	master, m := l.AddMaster(), addMinion(l, "m", "", "--url", "https://"+hole)
	settle(l)

	line.set(silent)
	started := time.Now()
	jid := master.Async("m", "test.ping")
	m.Shim.Says("connection lost")
	t.Logf("the shim noticed after %s", time.Since(started).Round(time.Second/10))
	awaitVerdicts(l, jid, "m returned 0")
	s := m.Status()
	t.Logf("it was connected again after %s", s.Since.Sub(started).Round(time.Second/10))
	if s.URL != l.URL {
		t.Errorf("it should have gone round the hole: %+v", s)
	}
}
