//go:build linux

package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

const listedJobs = 10_000

// These scripts take a master's configuration, and then their own arguments.
const (
	// fillScript stores jobs as the master does when it publishes one.
	fillScript = `import sys, salt.config, salt.minion
opts = salt.config.master_config(sys.argv[1])
returners = salt.minion.MasterMinion(opts, states=False, rend=False).returners
for n in range(int(sys.argv[2])):
    jid = returners[opts["master_job_cache"] + ".prep_jid"]()
    load = {"jid": jid, "fun": "test.echo", "arg": [n], "tgt": "web1", "tgt_type": "glob", "ret": "", "user": "root"}
    returners[opts["master_job_cache"] + ".save_load"](jid, load, ["web1"])
`
	// timeScript prints the size of a runner's result, and the median of the seconds that it takes once it is loaded.
	timeScript = `import statistics, sys, time, salt.config, salt.runner
client = salt.runner.RunnerClient(salt.config.master_config(sys.argv[1]))
times = []
for _ in range(6):
    began = time.monotonic()
    result = client.cmd(sys.argv[2], sys.argv[3:], print_event=False)
    times.append(time.monotonic() - began)
print(len(result), statistics.median(times[1:]))
`
)

func (s *site) python(m *lab.Master, script string, args ...string) string {
	return s.lab.Run(append([]string{m.Salt.Python(), "-c", script, m.Dir + "/master"}, args...)...)
}

// timeRunner fails unless the result has so many entries.
func (s *site) timeRunner(m *lab.Master, entries int, args ...string) float64 {
	count, seconds, _ := strings.Cut(s.python(m, timeScript, args...), " ")
	if got, _ := strconv.Atoi(count); got < entries {
		s.Fatalf("%s on %s has %s entries, and not %d", args[0], m.ID, count, entries)
	}
	took, err := strconv.ParseFloat(seconds, 64)
	s.check(err)
	return took
}

// measureCopies counts them at the bridge, as one more listener on the bus would be a part of the cost.
func (s *site) measureCopies(w world, other *lab.Master, fleet int) {
	address := s.lab.Addr()
	other.Start("--metrics-listen", address)
	s.lab.Settle()
	copies := func() int {
		_, rest, _ := strings.Cut(s.lab.Fetch("http://"+address+"/metrics"), "\nsaltgate_bridge_copies_total ")
		count, _, _ := strings.Cut(rest, "\n")
		n, err := strconv.Atoi(count)
		s.check(err)
		return n
	}
	cpu := s.masterCPU(world{master: other})
	idle := s.idleShare(cpu)
	s.record(w.name+": s for copies", repeat(s.rounds, func() float64 {
		s.calm(0.1, cpu)
		before := copies()
		beyondIdle := func() float64 { return cpu() - idle*wall() }
		return cost(beyondIdle, func() {
			w.master.Async("*", "test.ping")
			s.until("all have been copied", before+fleet, copies)
			s.calm(0.1, cpu)
		})
	}))
}

// jobCache is one that holds a job of the whole fleet, and many others.
type jobCache struct {
	reader *lab.Master // it is stopped
	jid    string
}

// fillJobCache picks, behind Saltgate, a reader that has not published the jobs.
func (s *site) fillJobCache(w world, fleet int) jobCache {
	reader := w.master
	if w.master.Bridge.Running() {
		reader = s.lab.NewMaster(identity.DefaultFleet)
		defer reader.Daemon.Kill()
		defer reader.Bridge.Kill()
		s.measureCopies(w, reader, fleet)
	}
	seen := s.countReturns(s.lab, reader)
	jid := w.master.Async("*", "test.ping")
	w.answer(jid, false)
	s.until("all have returned", fleet, func() int { return seen.of(jid) })
	s.calm(0.1, s.masterCPU(w))
	s.python(w.master, fillScript, fmt.Sprint(s.size(listedJobs)))
	return jobCache{reader, jid}
}

// measureLookups times the two in turns, as the machine's speed drifts by more than they differ.
func (s *site) measureLookups(ours, stock jobCache, fleet int) {
	ours.reader.Daemon.Start()
	ours.reader.Bridge.Start()
	stock.reader.Daemon.Start()
	ours.reader.AwaitBridge("ready", func(b admin.Bridge) bool { return b.Ready && b.Warm })
	s.awaitMaster(stock.reader)
	s.calm(0.1, s.masterCPU(world{master: ours.reader}))
	s.calm(0.1, s.masterCPU(world{master: stock.reader}))
	lookUp := func(c jobCache) func() float64 {
		return func() float64 { return s.timeRunner(c.reader, fleet, "jobs.lookup_jid", c.jid) }
	}
	list := func(c jobCache) func() float64 {
		return func() float64 { return s.timeRunner(c.reader, s.size(listedJobs), "jobs.list_jobs") }
	}
	s.inTurns(s.rounds, map[string]func() float64{"saltgate: s to look up": lookUp(ours), "stock: s to look up": lookUp(stock)})
	s.inTurns(s.rounds, map[string]func() float64{"saltgate: s to list jobs": list(ours), "stock: s to list jobs": list(stock)})
}
