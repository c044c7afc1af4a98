//go:build linux

package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

const (
	// silent is a job that the simulated minions do not answer.
	silent      = "test.true"
	burst       = 50
	quickRounds = 9
	// idleTime is more than a heartbeat, after which memory is read.
	idleTime = 20 * time.Second
)

// edge is a site whose master is a sink.
type edge struct {
	*site
	sink     *sink
	emptyRSS float64 // of a gateway, before anybody was enrolled
	jobSize  int
}

func startEdge(s *site) *edge {
	e := &edge{site: s, sink: s.startSink(s.lab, s.master)}
	s.startBridge()
	return e
}

func (r *run) compareGateways() {
	r.gateways()
	if r.groups.MatchString("hot") || r.groups.MatchString("scale") {
		r.asReleased(r.gateways)
	}
}

// gateways measures the rows that need no real master, on one growing roster.
func (r *run) gateways() {
	defer r.keepLabsInMemory()()
	r.inSite(func(s *site) {
		e := startEdge(s)
		empty := s.lab.AddGateway()
		e.emptyRSS = r.rss(empty.PID())
		empty.Kill()
		isHot, isScale := r.groups.MatchString("hot"), r.groups.MatchString("scale")
		isOurs := func(group string) bool { return r.groups.MatchString(group) && !r.isReleased }
		for _, stage := range []struct {
			isWanted bool
			size     int
			run      func()
		}{
			{isHot || isScale, 6000, func() { e.pingAll("small") }},
			{isOurs("hot"), 6000, e.cores},
			{isOurs("edge"), 15_000, e.full},
			{isOurs("storm"), 15_000, e.storms},
			{isOurs("single"), 15_000, e.single},
			{isScale, 60_000, func() { e.pingAll("large") }},
			{isOurs("page"), 60_000, e.searchPage},
		} {
			if stage.isWanted {
				s.grow(r.size(stage.size))
				stage.run()
				r.save() // a later stage may fail
			}
		}
	})
}

func (e *edge) publish(target, fun string) string {
	jid, err := e.sink.publish(target, fun)
	e.check(err)
	return jid
}

// deliver returns once the clients have n more messages.
func (e *edge) deliver(c *clients, n int, send func()) {
	received := func() int { return call[int](c, "Received", max(e.jobSize, 1)) }
	before := received()
	send()
	e.until("the messages have arrived", before+n, received)
}

// fanOut measures a server of c, which send makes send so many messages to all.
func (e *edge) fanOut(name string, pid int, c *clients, send func(count int)) {
	measure := func(count int) float64 {
		e.rest(time.Second / 2)
		return e.extraCPU(pid, func() { e.deliver(c, count*c.size, func() { send(count) }) })
	}
	e.record(name+": ms to all", 1e3*repeat(quickRounds, func() float64 { return measure(1) }))
	e.record(name+": us in a burst", 1e6*repeat(e.rounds, func() float64 { return measure(burst) })/float64(burst*c.size))
}

func (r *run) idleCores(pids ...int) float64 {
	return cost(r.cpuOf(pids...), func() { r.rest(idleTime) }) / idleTime.Seconds()
}

// hold measures a gateway's traffic, and then its memory.
func (e *edge) hold(name string, g *lab.Gateway, c *clients) {
	e.fanOut(name, g.PID(), c, func(count int) {
		for range count {
			e.publish("*", silent)
		}
	})
	jid := e.publish("*", "test.ping")
	e.until("all have returned", c.size, func() int { return e.sink.returns(jid, nil) })
	e.record(name+": idle cores", e.idleCores(g.PID()))
	e.record(name+": KiB", (e.rss(g.PID())-e.emptyRSS)/float64(c.size))
}

func (e *edge) full() {
	head := message.JobHead{
		JID:      "20260101000000000001",
		Fleet:    "default",
		Bridge:   e.master.ID,
		Manifest: 1 << 60,
		Epoch:    record.Epoch{Fleet: 1, Job: 1},
		Issued:   time.Now(),
		Expires:  time.Now(),
	}
	sealed, err := message.SealJob(&head, job(head.JID, "*", silent).Pack(), seal.NewSecret(), e.creds[0].Key)
	e.check(err)
	e.jobSize = len(wire.Frame{Job: &sealed}.Encode())
	e.record("job bytes", float64(e.jobSize))

	g := e.lab.AddGateway()
	c := e.connect("", e.creds, g.URL())
	e.hold("gateway", g, c)
	c.close()
	g.Kill()

	nested := e.lab.AddGateway("--plain-http")
	e.rest(time.Minute) // until the jobs so far have expired, which new minions would be sent
	c = e.connect("", e.creds, nested.URL())
	e.hold("nested", nested, c)
	c.close()
	nested.Kill()

	for _, peer := range []string{"bare", "coder", "centrifuge-lean", "centrifuge-quick", "nats"} {
		e.withPeer(peer, g.Dir, func(p peerServer, c *clients) {
			e.fanOut(peer, p.pid, c, p.send)
			e.rest(idleTime)
			e.record(peer+": KiB", (e.rss(p.pid)-p.emptyRSS)/float64(c.size))
		})
	}
}

type peerServer struct {
	pid                int
	emptyRSS, emptyCPU float64
	send               func(count int)
}

func (e *edge) withPeer(peer, identityDir string, do func(peerServer, *clients)) {
	address := e.lab.Addr()
	cmd := exec.CommandContext(e.ctx, e.peers, peer, identityDir, address)
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	in, err1 := cmd.StdinPipe()
	out, err2 := cmd.StdoutPipe()
	e.check(errors.Join(err1, err2, cmd.Start()))
	defer cmd.Wait()         //nolint:errcheck // it is killed
	defer cmd.Process.Kill() //nolint:errcheck // it may have ended
	lines := bufio.NewReader(out)
	ready := func() {
		_, err := lines.ReadString('\n')
		e.check(err)
	}
	ready()
	pid := cmd.Process.Pid
	p := peerServer{pid, e.rss(pid), e.cpu(pid), func(count int) {
		fmt.Fprintln(in, count, e.jobSize)
		ready()
	}}
	c := e.connect(peer, e.creds, address)
	defer c.close()
	do(p, c)
}
