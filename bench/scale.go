//go:build linux

package main

import (
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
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

// searchPage times the status page's list of minions, with the overview open too.
func (e *edge) searchPage(name string) {
	address, password := e.lab.Addr(), rand.Text()
	url := "http://admin:" + password + "@" + address
	page := e.lab.Daemon("page", e.programs.Saltgate, "page", "--dir", e.lab.CADir, "--page-listen", address, "--page-password", password).Start()
	defer page.Kill()
	all := number(float64(len(e.creds)))
	tile := regexp.MustCompile(`<b>([0-9,]+)</b> of ` + all + `<br>minions`)
	var shown []string
	e.lab.Until("the page has counted them", func() error {
		shown = tile.FindStringSubmatch(e.lab.Fetch(url))
		return lab.Unless(shown != nil, "it has not")
	})
	commanded, err := strconv.Atoi(strings.ReplaceAll(shown[1], ",", ""))
	e.check(err)
	e.record(name+": minions that the page misses", float64(len(e.creds)-commanded))
	e.calm(0.25, e.cpuOf(page.PID()))
	memory := 0.0
	e.record(name+": ms to search the page", 1e3*repeat(quickRounds, func() float64 {
		e.lab.Fetch(url)
		e.rest(time.Second)
		defer func() { memory = max(memory, e.rss(page.PID())) }()
		return cost(wall, func() { e.lab.Fetch(url + "/minions?q=bench+77") })
	}))
	e.record(name+": page MiB", memory/1024)
}

// pingAll spreads the roster over four gateways.
func (e *edge) pingAll(name string) {
	const gateways = 4
	pids, share := []int{e.lab.Centre.PID(), e.master.Bridge.PID()}, len(e.creds)/gateways
	parts := map[string][]int{"centre": pids[:1], "bridge": pids[1:2], "stand-in": {os.Getpid()}}
	var all []*clients
	for i := range gateways {
		g := e.lab.AddGateway()
		defer g.Kill()
		c := e.connect("", e.creds[i*share:(i+1)*share], g.URL())
		defer c.close()
		pids, all = append(pids, g.PID()), append(all, c)
		parts["gateways"], parts["shims"] = append(parts["gateways"], g.PID()), append(parts["shims"], c.cmd.Process.Pid)
	}
	repeats, connected := 0, time.Now()
	spent := map[string][]float64{}
	ping := func() (seconds float64) {
		e.calm(0.25, e.centreCPU)
		var jid string
		e.shares(parts, spent, func() {
			seconds = cost(wall, func() {
				jid = e.publish("*", "test.ping")
				e.until("all have returned", gateways*share, func() int { return e.sink.returns(jid, nil) })
			})
		})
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
	if !e.isReleased && name == "large" {
		e.searchPage(name)
	}
	for _, c := range all {
		if troubles := call[map[string]uint64](c, "Troubles", true); len(troubles) > 0 {
			fmt.Println("the shims noted:", troubles)
		}
	}
}
