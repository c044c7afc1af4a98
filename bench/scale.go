//go:build linux

package main

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
)

// shares adds to spent the CPU seconds that each part's processes use during do.
func (r *run) shares(parts map[string][]int, spent map[string][]float64, do func()) {
	before := map[string]float64{}
	for part, pids := range parts {
		before[part] = r.cpuOf(pids...)()
	}
	do()
	for part, pids := range parts {
		spent[part] = append(spent[part], r.cpuOf(pids...)()-before[part])
	}
}

const gateways = 4

// spread connects the roster to so many gateways, each of which has its own process of shims.
func (e *edge) spread() (started []*lab.Gateway, all []*clients, stop func()) {
	share := len(e.creds) / gateways
	for i := range gateways {
		g := e.lab.AddGateway()
		started, all = append(started, g), append(all, e.connect("", e.creds[i*share:(i+1)*share], g.URL()))
	}
	return started, all, func() {
		for i := range gateways {
			all[i].close()
			started[i].Kill()
		}
	}
}

// timePing returns the seconds until the last return has come. The first release may drop its shims in a large ping
// and lose returns. It is then timed by those that came, which is in its favour.
func (e *edge) timePing(minions int) (jid string, seconds float64) {
	began := time.Now()
	jid = e.publish("*", "test.ping")
	came, last := 0, began
	e.until("all have returned", minions, func() int {
		count := e.sink.returns(jid, nil)
		if count > came {
			came, last = count, time.Now()
		}
		if e.isReleased && time.Since(last) > time.Minute {
			fmt.Println("the first release has lost", minions-came, "returns")
			return minions
		}
		return came
	})
	return jid, last.Sub(began).Seconds()
}

// pingAll measures a ping of the whole roster, and the centre after it.
func (e *edge) pingAll(name string) {
	pids, share := []int{e.lab.Centre.PID(), e.master.Bridge.PID()}, len(e.creds)/gateways
	parts := map[string][]int{"centre": {pids[0]}, "bridge": {pids[1]}, "stand-in": {os.Getpid()}}
	started, all, stop := e.spread()
	defer stop()
	for i, g := range started {
		pids = append(pids, g.PID())
		parts["gateways"], parts["shims"] = append(parts["gateways"], g.PID()), append(parts["shims"], all[i].cmd.Process.Pid)
	}
	repeats, connected := 0, time.Now()
	spent := map[string][]float64{}
	ping := func() (seconds float64) {
		e.calm(0.25, e.centreCPU)
		var jid string
		e.shares(parts, spent, func() { jid, seconds = e.timePing(gateways * share) })
		e.calm(0.25, e.centreCPU)
		e.sink.returns(jid, &repeats)
		return seconds
	}
	e.record(name+": s to ping first", ping()) // which is each shim's first request to this bridge
	e.record(name+": bridge us a first return", 1e6*spent["bridge"][0]/float64(len(e.creds)))
	clear(spent)
	e.record(name+": s to ping", repeat(e.rounds, ping))
	dropped := 0
	for _, c := range all {
		dropped += call[int](c, "Connected", connected)
	}
	e.record(name+": shims dropped", float64(dropped))
	e.record(name+": repeats", float64(repeats))
	for _, part := range slices.Sorted(maps.Keys(parts)) {
		e.record(name+": "+part+" us a return", 1e6*median(spent[part])/float64(len(e.creds)))
	}
	idle := map[string][]float64{}
	e.shares(parts, idle, func() { e.rest(idleTime) })
	e.record(name+": idle cores, a gateway", idle["gateways"][0]/gateways/idleTime.Seconds())
	e.record(name+": idle cores, the shims", idle["shims"][0]/idleTime.Seconds())
	e.record(name+": MiB", e.rss(pids...)/1024)
	e.record(name+": centre MiB", e.rss(pids[0])/1024)
	e.record(name+": bridge MiB", e.rss(pids[1])/1024)
	for _, c := range all {
		if troubles := call[map[string]uint64](c, "Troubles", true); len(troubles) > 0 {
			fmt.Println("the shims noted:", troubles)
		}
	}
}
