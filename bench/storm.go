//go:build linux

package main

import (
	"fmt"
	"time"
)

// storms kills the gateway that has the minions, which all turn to the other. Bare handshakes are timed in turns with that.
func (e *edge) storms() {
	from, to := e.lab.AddGateway(), e.lab.AddGateway()
	defer from.Kill()
	defer to.Kill()
	c := e.connect("", e.creds, from.URL(), to.URL())
	defer c.close()
	// The bridge tells the master that they have come, which is no part of a storm.
	lists := e.sink.callCounts()[rollCall]
	e.until("it has been told of no further change", lists+1, func() int { return e.sink.callCounts()[rollCall] })
	before := e.sink.callCounts()
	var ours, bare, took []float64
	// Minions turn to their first URL as soon as that gateway is up again, and so some arrive before the kill.
	opened := time.Now()
	for range e.rounds {
		ours = append(ours, cost(e.cpuOf(to.PID()), func() {
			killed := time.Now()
			from.Kill()
			e.until("all are back", c.size, func() int { return call[int](c, "Connected", opened) })
			took = append(took, time.Since(killed).Seconds())
			e.rest(time.Second) // for its last word to NATS
		}))
		e.withPeer("bare", to.Dir, func(p peerServer, _ *clients) {
			e.calm(0.05, e.cpuOf(p.pid))
			bare = append(bare, e.cpu(p.pid)-p.emptyCPU)
		})
		opened = time.Now()
		from.Start()
		from.AwaitReady()
		from, to = to, from
	}
	e.record("gateway: s to connect", median(ours))
	e.record("bare: s to connect", median(bare))
	e.record("s until all are back", median(took))
	e.record("calls in a storm", float64(e.callsSince(before)))
}

// callsSince leaves out the bridge's look at the files and its list of who is present, which come storm or none.
func (e *edge) callsSince(before map[string]int) (calls int) {
	for cmd, n := range e.sink.callCounts() {
		n -= before[cmd]
		if n > 0 && cmd != rollCall && cmd != "_file_envs" {
			fmt.Println("called in a storm:", cmd, n)
			calls += n
		}
	}
	return calls
}
