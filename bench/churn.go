//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/cmd/saltgate/loadgen"
	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
)

const (
	liveHosts = 5000
	goneHosts = 200_000
	batchSize = 500
	// settleTime outlasts the two collections that empty Go's pools. An idle process makes one every two minutes.
	settleTime = 270 * time.Second
)

// autoscaled is a site whose hosts are replaced, again and again.
type autoscaled struct {
	*site
	gateway *lab.Gateway
}

// churn compares an installation through which many hosts have passed with a new one of the same live size.
func (r *run) churn() {
	defer r.keepLabsInMemory()()
	r.inAutoscaled(func(old *autoscaled) {
		old.launch(r.size(liveHosts + goneHosts))
		r.inAutoscaled(func(fresh *autoscaled) {
			fresh.launch(r.size(liveHosts))
			old.awaitForgetting()
			r.rest(settleTime)
			fresh.recordMemory("new")
			old.recordMemory("old")
			r.inTurns(quickRounds, map[string]func() float64{"new: s to list": fresh.list, "old: s to list": old.list})
			r.inTurns(quickRounds, map[string]func() float64{"new: s to start": fresh.restart, "old: s to start": old.restart})
		})
	})
}

func (r *run) inAutoscaled(do func(*autoscaled)) {
	// A host is forgotten once its certificate is of no use, which by default takes a month.
	shortLives := []string{"--cert-lifetime", "2m", "--grace", "1s"}
	r.inSite(func(s *site) {
		r.startSink(s.lab, s.master)
		s.startBridge()
		do(&autoscaled{site: s, gateway: s.lab.AddGateway()})
	}, shortLives...)
}

// launch has so many hosts enrol and connect once. Beyond the live size, each batch replaces the oldest.
func (a *autoscaled) launch(total int) {
	live, step := a.size(liveHosts), a.size(batchSize)
	for first := 0; first < total; first += step {
		batch := a.enrol(first, first+step)
		a.connect("", batch, a.gateway.URL()).close()
		a.creds = append(a.creds, batch...)
		surplus := max(0, len(a.creds)-live)
		a.check(loadgen.Remove(a.ctx, a.admin().Client(), a.creds[:surplus], func() {}))
		a.creds = slices.Delete(a.creds, 0, surplus)
		if (first+step)%live == 0 {
			fmt.Println(first+step, "of", total, "hosts have come")
		}
	}
}

func (a *autoscaled) listed() int {
	return len(lab.Decode[[]caapi.Entry](a.lab, a.lab.Admin("ca", "list", "--all", "--role", "minion", "--json")))
}

func (a *autoscaled) awaitForgetting() {
	a.until("the CA has forgotten those that are gone", 0, func() int {
		a.rest(5 * time.Second)
		return len(a.creds) - a.listed()
	})
}

func (a *autoscaled) recordMemory(name string) {
	a.record(name+": centre MiB", a.rss(a.lab.Centre.PID())/1024)
	a.record(name+": gateway MiB", a.rss(a.gateway.PID())/1024)
	a.record(name+": bridge MiB", a.rss(a.master.Bridge.PID())/1024)
}

// list returns the seconds that the two listings of all hosts take.
func (a *autoscaled) list() float64 {
	a.admin() // which renews its certificate
	return cost(wall, func() {
		a.lab.Admin("ca", "list", "--all")
		a.lab.Admin("minions", "--all")
	})
}

// restart returns the seconds that the CA, and then the gateway and the bridge, take to be of use again.
func (a *autoscaled) restart() float64 {
	centre, bridge := a.lab.Centre, a.master.Bridge
	bridge.Stop()
	a.gateway.Stop()
	centre.Stop()
	return cost(wall, func() {
		a.startUntil(centre, "ca is serving")
		a.startUntil(a.gateway.Process, "gateway is ready")
		bridge.Start()
		a.awaitBridge()
	})
}

func (a *autoscaled) startUntil(p *lab.Process, says string) {
	before := len(p.Log())
	p.Start()
	a.until(p.Name+" says "+says, 1, func() int { return strings.Count(p.Log()[before:], says) })
}
