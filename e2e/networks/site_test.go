package networks

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

// site is one installation with every balancer that is on PATH, and minions
// behind each. Balancers of one mode share two gateways.
type site struct {
	*lab.Lab
	balancers []*balancer
	behind    map[*balancer][]*lab.Minion
	sources   map[string]string
	jids      []string
}

func installed(c config) bool {
	_, err := exec.LookPath(c.program)
	return err == nil
}

// newSite lets prepare set each balancer's timers, or put something in front of it.
func newSite(t *testing.T, prepare func(*balancer)) *site {
	s := &site{Lab: labtest.NewWithStandIns(t), behind: map[*balancer][]*lab.Minion{}, sources: map[string]string{}}
	s.StartCA()
	master := s.NewMaster(labtest.Fleet)
	s.Write(filepath.Join(master.Dir, "master.d", "returns.conf"), "return_log: "+s.Path("returns")+"\n")
	master.Start()
	pairs := map[string][]*lab.Gateway{}
	for _, c := range configs {
		if !installed(c) {
			continue
		}
		for len(pairs[c.mode()]) < 2 {
			pairs[c.mode()] = append(pairs[c.mode()], s.AddGateway(c.gatewayFlags()...))
		}
		b := newBalancer(t, s.Lab, c, pairs[c.mode()]...)
		prepare(b)
		s.balancers = append(s.balancers, b.start())
	}
	for _, b := range s.balancers {
		b.awaitReady()
		for i := range size(1, 2) {
			m := s.NewMinion(labtest.Fleet, fmt.Sprint(b.name(), i+1), "")
			m.Daemon.Args = append(m.Daemon.Args, "-l", "info")
			s.sources[m.ID] = fmt.Sprint("127.0.0.", 10+len(s.sources))
			flags := []string{"--url", b.url(), "--source", s.sources[m.ID]}
			if !b.passes() {
				flags = append(flags, "--balancer-ca", b.path("root.pem"))
			}
			s.behind[b] = append(s.behind[b], m.Join(flags...))
		}
	}
	for _, m := range s.Minions {
		m.Start()
	}
	s.Settle()
	return s
}

// size chooses between the short form and the full one.
func size[V any](short, full V) V {
	if labtest.Long {
		return full
	}
	return short
}

// work publishes jobs to all at a steady rate, for that long.
func (s *site) work(length time.Duration) {
	pace := time.NewTicker(size(time.Second/2, time.Second/4))
	defer pace.Stop()
	for start := time.Now(); time.Since(start) < length; <-pace.C {
		s.jids = append(s.jids, s.Masters[0].Async("*", "test.ping"))
	}
}

var connectedLine = regexp.MustCompile(`\bconnected\b.* mode=`)

func reconnects(m *lab.Minion) int { return len(connectedLine.FindAllString(m.Shim.Log(), -1)) - 1 }

// outcome counts each job once for each minion.
type outcome struct{ jobs, lost, twice, reconnects int }

// count reads the logs of the minions and the master, and none of Saltgate's records.
func (s *site) count(minions ...*lab.Minion) (o outcome) {
	returns, _ := os.ReadFile(s.Path("returns")) // absent until the first
	for _, m := range minions {
		log := m.Daemon.Log()
		o.reconnects += reconnects(m)
		for _, jid := range s.jids {
			ran, returned := strings.Count(log, "with jid "+jid), strings.Count(string(returns), fmt.Sprintf("%q %q", m.ID, jid))
			o.jobs++
			if min(ran, returned) == 0 {
				o.lost++
			}
			if max(ran, returned) > 1 {
				o.twice++
			}
		}
	}
	return o
}

// judge checks every job, and that each minion has reconnected a number of times
// within the bounds for its balancer.
func (s *site) judge(bounds func(*balancer) (least, most int)) map[*balancer]outcome {
	s.Until("every return has come, and every outbox is empty", func() error {
		for _, m := range s.Minions {
			if o := s.count(m); o.lost > 0 || m.Status().OutboxMessages > 0 {
				return fmt.Errorf("%s has %+v", m.ID, o)
			}
		}
		return nil
	})
	awaitAddresses(s.Lab, s.sources)
	all := map[*balancer]outcome{}
	for _, b := range s.balancers {
		least, most := bounds(b)
		for _, m := range s.behind[b] {
			if o := s.count(m); o.jobs == 0 || o.lost+o.twice > 0 || o.reconnects < least || o.reconnects > most {
				s.Errorf("%s has %+v; want each job once, and %d to %d reconnects\n%s", m.ID, o, least, most, m.Shim.Log())
			}
			if status := m.Status(); status.Connected && (status.Mode == "direct") != b.passes() {
				s.Errorf("%s is connected in the mode %s", m.ID, status.Mode)
			}
		}
		all[b] = s.count(s.behind[b]...)
	}
	return all
}
