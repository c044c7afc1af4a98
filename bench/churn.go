//go:build linux

package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/saltgate/saltgate/cmd/saltgate/loadgen"
	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
)

const (
	liveHosts = 5000
	goneHosts = 200_000
	// settleTime outlasts the two minutes after which Go collects in an idle process.
	settleTime = 150 * time.Second
)

// autoscaled is a site whose hosts are all replaced, again and again.
type autoscaled struct {
	*site
	gateway *lab.Gateway
}

// churn compares an installation through which many hosts have passed with a new one of the same live size.
func (r *run) churn() {
	defer r.keepLabsInMemory()()
	live := r.size(liveHosts)
	r.inAutoscaled(func(old *autoscaled) {
		for gone := 0; gone <= r.size(goneHosts); gone += live {
			old.replaceAll(gone, live)
			fmt.Println(gone, "have come and gone")
		}
		r.inAutoscaled(func(fresh *autoscaled) {
			fresh.replaceAll(0, live)
			old.awaitForgetting()
			r.rest(settleTime)
			fresh.recordMemory("new")
			old.recordMemory("old")
			r.timeInTurns("s to list", fresh.list, old.list)
			r.timeInTurns("s to start", fresh.restart, old.restart)
		})
	})
}

// timeInTurns lets both meet the same machine.
func (r *run) timeInTurns(what string, fresh, old func() float64) {
	var ofFresh, ofOld []float64
	for range quickRounds {
		ofFresh = append(ofFresh, fresh())
		ofOld = append(ofOld, old())
	}
	r.record("new: "+what, median(ofFresh))
	r.record("old: "+what, median(ofOld))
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

// replaceAll removes the live hosts, and has n others enrol and connect once.
func (a *autoscaled) replaceAll(first, n int) {
	ca := a.admin()
	a.check(loadgen.Remove(a.ctx, ca.Client(), a.creds, func() {}))
	a.creds = a.enrol(first, first+n)
	a.connect("", a.creds, a.gateway.URL()).close()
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
