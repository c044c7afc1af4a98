//go:build linux

package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/saltgate/saltgate/cmd/saltgate/loadgen"
	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

const (
	idleFleets   = 200
	noisyMinions = 200
	// pingScript prints the mean of the seconds that a ping takes from a client that is loaded. It pings for some seconds, as
	// a flood need not be steady.
	pingScript = `import statistics, sys, time, salt.client
client = salt.client.LocalClient(sys.argv[1])
times, end = [], None
while end is None or time.monotonic() < end:
    began = time.monotonic()
    result = client.cmd("web1", "test.ping", timeout=60)
    assert result == {"web1": True}, result
    times.append(time.monotonic() - began)
    end = end or time.monotonic() + 30
print(statistics.mean(times[1:]))
`
)

func (r *run) fleets() {
	if r.needsSalt() {
		r.inSite((*site).floodOneFleet)
	}
	r.inSite((*site).addIdleFleets)
}

// pin keeps a process, and all that it starts from now on, to some cores.
func (s *site) pin(pid int, cores string) {
	s.lab.Run("taskset", "-a", "-c", "-p", cores, strconv.Itoa(pid))
}

func (s *site) enrolIn(fleet string, n int) []*identity.Credential {
	keeper := s.admin()
	creds, err := loadgen.Enrol(s.ctx, keeper.Client(), keeper.Current().Trust, fleet, 0, n, func() {})
	s.check(err)
	return creds
}

func (s *site) addBridge(m *lab.Master) {
	m.Bridge.Args = append(m.Bridge.Args, "--token", s.lab.Token("--role", "bridge", "--fleet", m.Fleet, "--id", m.ID))
	m.Bridge.Start()
}

// floodOneFleet gives the quiet fleet's own hosts one core. The centre has the other, and must share it with the flood's source.
func (s *site) floodOneFleet() {
	const centre, quiet = "0", "1"
	self := os.Getpid()
	defer s.pin(self, "0-1023")
	s.pin(s.lab.Centre.PID(), centre)
	s.pin(self, centre)
	g := s.lab.AddGateway()
	noisy := s.lab.NewMaster("noisy")
	sink := s.startSink(s.lab, noisy)
	s.addBridge(noisy)
	hostile := Hostile{URL: g.URL(), Bridge: s.lab.Path("hostile-bridge"), Operator: s.lab.Path("hostile-operator")}
	s.lab.Admin("ca", "fleet", noisy.Fleet, "--url", g.URL())
	s.lab.Admin("ca", "issue", "--role", "bridge", "--fleet", noisy.Fleet, "--id", "hostile", "--out", hostile.Bridge)
	s.lab.Run(s.lab.Saltgate, "login", "--dir", hostile.Operator, "--token", s.lab.Token("--role", "operator", "--fleet", noisy.Fleet))
	load := s.connect("", s.enrolIn(noisy.Fleet, s.size(noisyMinions)), g.URL())
	defer load.close()

	s.pin(self, quiet)
	s.master.SetUp().Daemon.Start()
	s.startBridge()
	s.lab.NewMinion(identity.DefaultFleet, "web1", "").Join("--url", g.URL()).Start()
	s.lab.Settle()
	s.pin(self, centre)
	ping := func() float64 {
		took, err := strconv.ParseFloat(s.lab.Run("taskset", "-c", quiet, s.master.Salt.Python(), "-c", pingScript, s.master.Dir+"/master"), 64)
		s.check(err)
		return 1000 * took
	}
	s.record("quiet: ms to ping", ping())

	jobs := task.NewGroup(s.ctx)
	defer jobs.Stop()
	jobs.Go(func(ctx context.Context) {
		retry.Every(ctx, time.Millisecond, func() { _, _ = sink.publish("*", "test.ping") }) // its bridge may be cut off
	})
	call[bool](load, "Flood", hostile)
	s.record("flooded: ms to ping", ping())
	tries := call[map[string]int64](load, "EndFlood", true)
	for _, path := range slices.Sorted(maps.Keys(tries)) {
		fmt.Printf("  %d tries: %s\n", tries[path], path)
		if tries[path] == 0 {
			s.Fatalf("the flood never tried %s", path)
		}
	}
}

// addIdleFleets measures the centre without them, and with them.
func (s *site) addIdleFleets() {
	const window = 30 * time.Second
	g := s.lab.AddGateway()
	parts := []int{s.lab.Centre.PID(), g.PID()}
	measure := func(name string) {
		s.rest(idleTime)
		s.record(name+": percent", 100*cost(s.cpuOf(parts...), func() { s.rest(window) })/window.Seconds())
		s.record(name+": MiB", s.rss(parts...)/1024)
	}
	measure("no fleets")
	var minions []*identity.Credential
	for i := range s.size(idleFleets) {
		m := s.lab.NewMaster(fmt.Sprint("customer-", i))
		s.addBridge(m)
		m.Bridge.Says("bridge is running")
		minions = append(minions, s.enrolIn(m.Fleet, 1)...)
	}
	defer s.connect("", minions, g.URL()).close()
	measure("idle fleets")
}
