//go:build linux

package main

import (
	"fmt"

	"github.com/saltgate/saltgate/cmd/saltgate/loadgen"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// single times a job to one minion here, in turns with a second site that has a tenth as many.
func (e *edge) single() {
	e.inSite(func(s *site) {
		small := startEdge(s)
		small.grow(len(e.creds) / 10)
		few, endFew := small.jobsToOne()
		defer endFew()
		many, endMany := e.jobsToOne()
		defer endMany()
		e.rest(idleTime / 4)
		e.inTurns(quickRounds, map[string]func() float64{"one to one, small": few, "one to one, large": many})
	})
}

// jobsToOne connects all minions to a new gateway. Each call of measure returns that gateway's µs for a job.
func (e *edge) jobsToOne() (measure func() float64, end func()) {
	const jobs = 3000
	usual := record.Quotas{}.OrDefaults()
	e.setQuotas(10*usual.Jobs, 10*usual.Messages) // it publishes faster than any master can
	g := e.lab.AddGateway()
	c := e.connect("", e.creds, g.URL())
	next := 0
	publish := func() {
		for range jobs {
			next = (next + 7919) % c.size
			e.publish(loadgen.ID(next), silent)
		}
	}
	// A shim's first job has it ask for the job key, which would count for ten times as many jobs on the larger site.
	for range 1 + c.size/jobs {
		e.deliver(c, jobs, publish)
	}
	measure = func() float64 { return 1e6 * e.extraCPU(g.PID(), func() { e.deliver(c, jobs, publish) }) / jobs }
	return measure, func() {
		c.close()
		g.Kill()
		e.setQuotas(usual.Jobs, usual.Messages)
	}
}

func (e *edge) setQuotas(jobs, messages int) {
	flag := func(quota record.Quota, value int) string { return fmt.Sprintf("--max-%s=%d", quota, value) }
	e.lab.Admin("ca", "fleet", e.master.Fleet, flag(record.JobsQuota, jobs), flag(record.MessagesQuota, messages))
}
