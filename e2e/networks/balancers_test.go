package networks

import (
	"context"
	"math"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

const (
	idleLimit = 20 * time.Second
)

func TestBalancers(t *testing.T) {
	t.Parallel()
	for _, c := range configs {
		if !installed(c) {
			t.Run(c.name(), func(t *testing.T) { need(t, c.program) })
		}
	}
	if !slices.ContainsFunc(configs, installed) {
		return
	}
	t.Run("idle", idle)
	t.Run("reload", reload)
	if labtest.Long {
		t.Run("cut", cut)
		t.Run("roll", roll)
	}
}

var cutAfter = regexp.MustCompile(`cut a silent connection after ([0-9.]+s)`)

// idle publishes nothing for a long time, while doctors show that the limit is in force.
func idle(t *testing.T) {
	s := newSite(t, func(b *balancer) {
		if b.idle != "" {
			b.timers[b.idle] = idleLimit
		} else {
			b.front = startCutter(b.lab, b.addr, idleLimit, true)
		}
	})
	quiet := time.After(size(28*time.Second, 100*time.Second))
	var doctors sync.WaitGroup
	measured := make([]time.Duration, len(s.balancers))
	for i, b := range s.balancers {
		doctors.Go(func() {
			r := s.TryAdmin("doctor", "--url", b.url(), "--idle-limit", "25s")
			if found := cutAfter.FindStringSubmatch(r.Out); found != nil {
				measured[i], _ = time.ParseDuration(found[1])
			}
			if r.Status != 0 || measured[i] < idleLimit-2*time.Second {
				t.Errorf("behind %s, doctor found no limit of %s: %+v", b.name(), idleLimit, r)
			}
		})
		if b.idle == "" && labtest.Long {
			doctors.Go(func() {
				if r := s.TryAdmin("doctor", "--url", "https://"+b.addr, "--idle-limit", "90s"); r.Status != 0 || !keptSilent.MatchString(r.Out) {
					t.Errorf("%s has an idle limit of its own: %+v", b.name(), r)
				}
			})
		}
	}
	doctors.Wait()
	<-quiet
	s.work(size(time.Second, 5*time.Second))
	for b, o := range s.judge(func(*balancer) (int, int) { return 0, 0 }) {
		b.report(t, "the doctor measured "+measured[slices.Index(s.balancers, b)].String(), o)
	}
}

var keptSilent = regexp.MustCompile(`kept a connection that was silent`)

func cut(t *testing.T) {
	const life, cuts = 30 * time.Second, 3
	s := newSite(t, func(b *balancer) {
		if b.life != "" {
			b.timers[b.life] = life
		} else if b.program != "haproxy" {
			b.front = startCutter(b.lab, b.addr, life, false)
		}
	})
	awaitBack := func(times int) {
		for _, m := range s.Minions {
			s.Until(m.ID+" is back from every cut", func() error { return lab.Unless(reconnects(m) >= times, "it is not") })
		}
	}
	for i := range cuts {
		s.work(life)
		awaitBack(i)
		for _, b := range s.balancers {
			if b.program == "haproxy" {
				b.shutDownSessions()
			}
		}
	}
	s.work(10 * time.Second)
	awaitBack(cuts)
	for b, o := range s.judge(func(*balancer) (int, int) { return cuts, math.MaxInt }) {
		b.report(t, "cut", o)
	}
}

// reload moves each balancer from one gateway to the other, which shows that it
// has read the file.
func reload(t *testing.T) {
	const oldWorker = 2 * time.Second
	reloads := size(2, 6)
	s := newSite(t, func(b *balancer) {
		if b.oldWorker != "" {
			b.timers[b.oldWorker] = oldWorker
		}
	})
	s.work(time.Second)
	for i := range reloads {
		for _, b := range s.balancers {
			b.reload(b.gateways[i%2])
		}
		s.work(size(6*time.Second, 12*time.Second))
		for _, b := range s.balancers {
			awaitOnly(s, b, b.gateways[i%2])
		}
	}
	for b, o := range s.judge(func(b *balancer) (int, int) {
		if b.oldWorker == "" {
			return 0, 0
		}
		return reloads - 1, reloads // it may have been at the first one's gateway
	}) {
		b.report(t, "reload", o)
	}
}

// awaitOnly waits until new connections lead to g, and the minions have moved
// there if the program ends the old ones.
func awaitOnly(s *site, b *balancer, g *lab.Gateway) {
	cred, err := identity.Load(s.behind[b][0].ShimDir)
	s.Check(err)
	s.Until(b.name()+" leads only to "+g.ID, func() error {
		for range 2 {
			link, err := tunnel.Dialer{}.Connect(context.Background(), b.url(), cred)
			if err != nil {
				return err
			}
			link.Close()
			if link.Gateway.ID != g.ID {
				return lab.Unless(false, "it leads to %s", link.Gateway.ID)
			}
		}
		for _, m := range s.behind[b] {
			if status := m.Status(); b.oldWorker != "" && status.Gateway != g.ID {
				return lab.Unless(false, "%s has %+v", m.ID, status)
			}
		}
		return nil
	})
}

// roll stops one gateway of each pair, and then the other, so each balancer must
// get past a dead one.
func roll(t *testing.T) {
	s := newSite(t, func(*balancer) {})
	s.work(5 * time.Second)
	for i := range 2 {
		for _, g := range []*lab.Gateway{s.balancers[0].gateways[i], s.balancers[len(s.balancers)-1].gateways[i]} {
			g.Signal(syscall.SIGTERM)
		}
		s.work(25 * time.Second)
		for _, b := range s.balancers {
			b.gateways[i].Wait()
		}
		s.Settle()
		for _, g := range s.Gateways {
			if !g.Running() {
				g.Start()
				g.AwaitReady()
			}
		}
		s.work(12 * time.Second) // nginx shuns a gateway for ten
	}
	for b, o := range s.judge(func(*balancer) (int, int) { return 1, math.MaxInt }) {
		b.report(t, "roll", o)
	}
}

func (b *balancer) report(t *testing.T, what string, o outcome) {
	t.Logf("%s %s, %s, %s: %+v", b.program, b.version(b.lab), b.mode(), what, o)
}
