package lifecycle

import (
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestSteadyJobsAcrossRenewalsAndRotations(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	life, span := 10*time.Second, 30*time.Second
	if labtest.Long {
		life, span = 30*time.Second, 5*time.Minute
	}
	l.StartCA("--cert-lifetime", life.String(), "--manifest-lifetime", life.String(), "--key-rotation", life.String())
	l.Populate(2)
	signIns := watchedMinions(l, "web1", "web2")
	l.Settle()
	var buses []*lab.Events
	for _, m := range l.Masters {
		m.Ping(l.Minions...)
		buses = append(buses, m.Listen())
	}
	dirs := map[string]string{}
	for i := range 2 {
		dirs[l.Minions[i].ID], dirs[l.Gateways[i].ID], dirs[l.Masters[i].ID] = l.Minions[i].ShimDir, l.Gateways[i].Dir, l.Masters[i].BridgeDir
	}
	signer, epoch := credential(l, l.Minions[0].ShimDir).Chain[1], fleet(l).FleetEpoch
	before := signIns.count()

	rotationsLeft := [][]string{{"ca", "rotate"}, {"ca", "fleet", labtest.Fleet, "--rotate"}}
	pace := time.NewTicker(250 * time.Millisecond)
	defer pace.Stop()
	jobs := 0
	for start := time.Now(); time.Since(start) < span; jobs++ {
		<-pace.C
		l.Masters[jobs%2].Ping(l.Minions...)
		if len(rotationsLeft) > 0 && time.Since(start) > span/time.Duration(3*len(rotationsLeft)) {
			l.Admin(rotationsLeft[0]...)
			rotationsLeft = rotationsLeft[1:]
		}
	}

	renewals := 0
	for id, dir := range dirs {
		n := strings.Count(actions(l, id), "renew")
		renewals += n
		if n < int(span/life) || credential(l, dir).Chain[1].Equal(signer) {
			t.Errorf("%s renewed %d times, or is still under the old intermediate", id, n)
		}
	}
	rotations := fleet(l).FleetEpoch - epoch
	if len(rotationsLeft) > 0 || rotations < 2 {
		t.Errorf("the keys changed %d times, and %q is left to do", rotations, rotationsLeft)
	}
	if after := signIns.count(); after != before {
		t.Errorf("the minions' sign-ins went from %v to %v", before, after)
	}
	for i, bus := range buses {
		if n := len(bus.Tagged("salt/auth")); n > 0 {
			t.Errorf("%s saw %d new sign-ins", l.Masters[i].ID, n)
		}
	}
	t.Logf(
		"%s with %s certificates: %d jobs answered by both minions, across %d renewals and %d changes of the fleet's keys",
		span, life, jobs, renewals, rotations,
	)
}

func TestColdStartWithinGraceAndPastIt(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	small(l, 1, "--cert-lifetime", "10s")
	late, token := newMinion(l, "late"), l.Token("--id", "late")
	succeeded(t, late.TryJoin("--token", token))
	web := l.AddMinions("web1")[0]
	l.Settle()
	master, gateway := l.Masters[0], l.Gateways[0]
	all := []*lab.Process{web.Daemon, web.Shim, master.Daemon, master.Bridge, gateway.Process}
	for _, p := range append(all, l.Centre) {
		p.Kill()
	}
	awaitExpiry(l, time.Second, web.ShimDir, master.BridgeDir, gateway.Dir)

	// The CA comes last, which is the worst order.
	for _, p := range all {
		p.Start()
	}
	restart(l, l.Centre, caSays)
	l.Settle()
	master.Ping(web)

	stop(t, l.Centre)
	l.StartCA("--cert-lifetime", "10s", "--grace", "1s")
	late.Shim.Start().Says("more than the grace period of 1s ago")
	awaitCut(late, "expired")
	stop(t, late.Shim)

	// Its old token is no way round that.
	forget(l, late.ShimDir)
	labtest.Refused(t, late.TryJoin("--token", token), "spent")
	late.Join()
}
