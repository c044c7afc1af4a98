package lifecycle

import (
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestUpRunsRestartsAndStartsCold(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	labtest.Refused(t, l.Try(upArgs(l)...), "the first run needs the URL")
	labtest.Refused(t, l.Try(append(upArgs(l), "--url", "salt.example.com")...), "is not a gateway URL")
	labtest.Refused(t, l.Try(append(upArgs(l), "--url", l.URL, "--master-config", l.Path("absent"))...), "is not a directory")
	labtest.Refused(t, l.Try(append(upArgs(l), "--url", l.URL, "--cert-lifetime", "1s")...), "lifetime is below")
	if _, err := os.Stat(l.CADir); err == nil {
		t.Error("a refused first run created its directory")
	}

	master := startUp(l, "--cert-lifetime", "10s")
	if log := l.Centre.Log(); strings.Contains(strings.ReplaceAll(log, "connection refused", ""), "refused") { // the master may be slower
		t.Errorf("the first run refuses its own parts:\n%s", log)
	}
	web := newMinion(l, "web1").Join().Start()
	settleUp(l)
	master.Ping(web)
	if mode := web.Status().Mode; mode != "direct" {
		t.Errorf("the shim's TLS is %q", mode)
	}
	l.Until("the gateway's next advert has come", func() error {
		status := l.Admin("status")
		contains(t, status, "gateway", "bridge")
		return lab.Unless(strings.Contains(status, "1 connection(s)"), "%s", status)
	})
	contains(t, l.Admin("minions"), "web1", "connected")
	labtest.Refused(t, l.Try(upArgs(l)...), "another process is running")
	members := len(roster(l))

	// A later run needs no --url.
	at := slices.Index(l.Centre.Args, "--url")
	l.Centre.Args = slices.Delete(l.Centre.Args, at, at+2)
	stop(t, l.Centre)
	restart(l, l.Centre, upSays)
	awaitPing(l, master, web)

	stop(t, web.Shim, l.Centre)
	for _, addr := range []string{strings.TrimPrefix(l.URL, "https://"), l.CAAddr, l.NATSAddr} {
		taken, err := net.Listen("tcp", addr)
		l.Check(err)
		labtest.Refused(t, l.Try(upArgs(l)...), "address already in use")
		l.Check(taken.Close())
	}

	awaitExpiry(l, 0, web.ShimDir, l.Path("centre", "gateway"), l.Path("centre", "bridge"))
	restart(l, l.Centre, upSays)
	web.Shim.Start()
	settleUp(l)
	master.Ping(web)
	if now := roster(l); len(now) != members {
		t.Errorf("the roster had %d members, and now is %+v", members, now)
	}
}

// stop ends each process with SIGTERM, which is no failure.
func stop(t *testing.T, processes ...*lab.Process) {
	t.Helper()
	for _, p := range processes {
		if status := p.Stop(); status != 0 {
			t.Errorf("%s left with status %d on SIGTERM", p.Name, status)
		}
	}
}
