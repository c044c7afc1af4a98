//go:build linux

package main

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/cmd/saltgate/loadgen"
	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/zmtp"
)

// world is a real master with its minions, behind Saltgate or not.
type world struct {
	name   string
	master *lab.Master
	// ready returns once a master that has been started can be used.
	ready func()
	// answer returns a job, with a new sign-in if the master has been restarted.
	answer func(jid string, restarted bool)
	fetch  func(File)
}

// masters measures what a real master spends, with Saltgate and without.
func (r *run) masters() {
	if !r.needsSalt() {
		return
	}
	r.inSite(func(s *site) {
		fleet, fetchers := r.size(5000), r.size(500)
		if !r.groups.MatchString("returns") {
			fleet = fetchers
		}
		var caches []jobCache
		for _, start := range []func(int, int) (world, func()){s.throughSaltgate, s.directly} {
			w, end := start(fleet, fetchers)
			if r.groups.MatchString("files") {
				s.measureFile(w)
			}
			if r.groups.MatchString("returns") {
				s.measureReturns(w, fleet)
				caches = append(caches, s.fillJobCache(w, fleet))
			}
			end()
			w.master.Daemon.Kill()
		}
		if r.groups.MatchString("returns") {
			s.measureLookups(caches[0], caches[1], fleet)
		}
	})
}

func (s *site) throughSaltgate(fleet, fetchers int) (world, func()) {
	s.master.SetUp().Daemon.Start()
	s.startBridge()
	s.grow(fleet)
	g := s.lab.AddGateway()
	all := []*clients{s.connect("", s.creds[:fetchers], g.URL())}
	if fleet > fetchers {
		all = append(all, s.connect("", s.creds[fetchers:], g.URL()))
	}
	return world{"saltgate", s.master, s.awaitBridge, func(string, bool) {}, func(f File) { call[bool](all[0], "Fetch", f) }}, func() {
		for _, c := range all {
			c.close()
		}
		s.master.Bridge.Kill()
		g.Kill()
	}
}

// directly gives the master no subscribers, which leaves out a part of its real cost.
func (s *site) directly(fleet, fetchers int) (world, func()) {
	m := s.lab.NewMaster(identity.DefaultFleet)
	ids := make([]string, fleet)
	for i := range ids {
		ids[i] = loadgen.ID(i)
	}
	minions := s.accept(s.lab, m, ids...)
	each := func(minions []*direct, do func(*direct) error) {
		var all errgroup.Group
		all.SetLimit(32)
		for _, d := range minions {
			all.Go(func() error { return do(d) })
		}
		s.check(all.Wait())
	}
	w := world{name: "stock", master: m, ready: func() { s.awaitMaster(m) }}
	w.answer = func(jid string, restarted bool) {
		connect := (*direct).dial
		if restarted {
			connect = (*direct).signIn
		}
		each(minions, func(d *direct) error {
			if err := connect(d); err != nil {
				return err
			}
			_, err := d.ask(loadgen.Return(d.id, job(jid, "*", "test.ping"), salt.Bool(true)))
			return err
		})
	}
	w.fetch = func(f File) {
		each(minions[:fetchers], func(d *direct) error {
			if err := d.dial(); err != nil {
				return err
			}
			return f.fetch(d.ask)
		})
	}
	m.Daemon.Start()
	w.ready()
	each(minions, (*direct).signIn)
	return w, func() { each(minions, func(d *direct) error { return d.conn.Close() }) }
}

func (s *site) awaitMaster(m *lab.Master) {
	s.lab.Until("the master answers", func() error {
		conn, err := zmtp.Dial(s.ctx, fmt.Sprint("127.0.0.1:", m.Port), zmtp.Req, 1<<20)
		if err == nil {
			defer conn.Close()
			_, err = conn.Call(s.ctx, salt.Ping())
		}
		return err
	})
}

func (s *site) masterCPU(w world) func() float64 {
	return func() float64 { return s.groupCPU(w.master.Daemon.PID()) }
}

func (s *site) bridgeCPU(w world) float64 {
	if !w.master.Bridge.Running() {
		return 0
	}
	return s.cpu(w.master.Bridge.PID())
}

func (s *site) measureFile(w world) {
	content := make([]byte, 10_000_000)
	rand.Read(content)
	f := File{"large.bin", sha256.Sum256(content)}
	s.lab.Write(filepath.Join(s.lab.Files(identity.DefaultFleet), f.Path), string(content))
	s.calm(0.1, s.masterCPU(w))
	s.record(w.name+": s for a file", cost(s.masterCPU(w), func() { w.fetch(f) }))
}

func (s *site) measureReturns(w world, fleet int) {
	var seen *returnCounter
	ping := func(restarted bool) {
		jid := w.master.Async("*", "test.ping")
		w.answer(jid, restarted)
		s.until("all have returned", fleet, func() int { return seen.of(jid) })
		s.calm(0.1, s.masterCPU(w)) // for the job cache
	}
	seen = s.countReturns(s.lab, w.master)
	var took, bridges []float64
	idle := s.idleShare(s.masterCPU(w))
	s.record(w.name+": s for returns", repeat(s.rounds, func() float64 {
		s.calm(0.1, s.masterCPU(w))
		began, bridge := wall(), s.bridgeCPU(w)
		defer func() { took, bridges = append(took, wall()-began), append(bridges, s.bridgeCPU(w)-bridge) }()
		return cost(s.masterCPU(w), func() { ping(false) })
	}))
	s.record(w.name+": wall s for returns", median(took))
	s.record(w.name+": idle s meanwhile", idle*median(took))
	s.record(w.name+": bridge s for returns", median(bridges))
	s.record(w.name+": s for a restart", repeat(s.rounds, func() float64 {
		w.master.Daemon.Kill()
		w.master.Daemon.Start()
		s.awaitMaster(w.master)
		w.ready()
		seen = s.countReturns(s.lab, w.master)
		ping(true)
		return s.masterCPU(w)() // since it began
	}))
}
