//go:build linux

package main

import (
	"context"
	"fmt"
	"maps"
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
	noisyMinions = 200
	// pingScript pings for some seconds from a client that is loaded, and prints the mean and the longest time in ms. Its
	// pauses leave a flood all cores.
	pingScript = `import json, statistics, sys, time, salt.client
client = salt.client.LocalClient(sys.argv[1])
client.cmd("web1", "test.ping", timeout=60)
times, end = [], time.monotonic() + float(sys.argv[2])
while time.monotonic() < end:
    began = time.monotonic()
    result = client.cmd("web1", "test.ping", timeout=60)
    assert result == {"web1": True}, result
    times.append(1000 * (time.monotonic() - began))
    time.sleep(0.2)
print(json.dumps([statistics.mean(times), max(times)]))
`
)

func (r *run) flood() {
	if r.needsSalt() {
		r.inSite((*site).floodOneFleet)
	}
}

// yield lets a process have only the CPU that no other wants, as if it ran on another host.
func (s *site) yield(pid int) {
	s.lab.Run("chrt", "--idle", "--all-tasks", "--pid", "0", strconv.Itoa(pid))
}

func (s *site) enrolIn(fleet string, n int) []*identity.Credential {
	keeper := s.admin()
	creds, err := loadgen.Enrol(s.ctx, loadgen.IssuerAt(keeper.Client()), keeper.Current().Trust, fleet, 0, n, func() {})
	s.check(err)
	return creds
}

func (s *site) addBridge(m *lab.Master) {
	m.Bridge.Args = append(m.Bridge.Args, "--token", s.lab.Token("--role", "bridge", "--fleet", m.Fleet, "--id", m.ID))
	m.Bridge.Start()
}

func (s *site) floodOneFleet() {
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
	s.yield(load.cmd.Process.Pid)
	s.yield(noisy.Bridge.PID())

	s.master.SetUp().Daemon.Start()
	s.startBridge()
	s.lab.NewMinion(identity.DefaultFleet, "web1", "").Join("--url", g.URL()).Start()
	s.lab.Settle()
	s.recordPings("before the flood", 20*time.Second)

	jobs := task.NewGroup(s.ctx)
	defer jobs.Stop()
	jobs.Go(func(ctx context.Context) {
		retry.Every(ctx, time.Millisecond, func() { _, _ = sink.publish("*", "test.ping") }) // its bridge may be cut off
	})
	// One who floods NATS is shut out, and so has no bridge to answer its minions. So the other paths are tried alone too.
	s.floodWith(load, hostile, "flooded but for NATS", g, 30*time.Second)
	hostile.FloodsNATS = true
	s.floodWith(load, hostile, "flooded", g, 100*time.Second)
	jobs.Stop()
	s.calm(0.2, s.cpuOf(s.lab.Centre.PID(), g.PID()))
	s.recordPings("after the flood", 20*time.Second)
}

func (s *site) recordPings(name string, period time.Duration) {
	times := lab.Decode[[]float64](s.lab, s.python(s.master, pingScript, fmt.Sprint(period.Seconds())))
	s.record(name+": ms to ping", times[0])
	s.record(name+": ms at worst", times[1])
}

func (s *site) floodWith(load *clients, hostile Hostile, name string, g *lab.Gateway, period time.Duration) {
	call[bool](load, "Flood", hostile)
	busy := cost(s.cpuOf(s.lab.Centre.PID(), g.PID()), func() { s.recordPings(name, period) })
	s.record(name+": centre's cores", busy/period.Seconds())
	tries := call[map[string]int64](load, "EndFlood", true)
	for _, path := range slices.Sorted(maps.Keys(tries)) {
		fmt.Printf("  %d tries: %s\n", tries[path], path)
		if tries[path] == 0 {
			s.Fatalf("the flood never tried %s", path)
		}
	}
}
