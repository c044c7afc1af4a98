//go:build linux

package main

import (
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
)

const (
	farRoundTrip = 300 * time.Millisecond
	farFileSize  = 20_000_000
	// The released shim would take half an hour for farEvents. It is timed on fewer, each of which takes as long.
	farEvents, releasedEvents = 5000, 50
)

// farSite is a pair at the end of one line.
type farSite struct {
	*pair
	line *line
}

// far measures work over a long line.
func (r *run) far() {
	if !r.needsSalt() {
		return
	}
	r.inSite(func(s *site) {
		line, err := r.newLine(s.lab)
		if err != nil {
			fmt.Fprintln(os.Stderr, "SKIPPED, which counts as a miss:", err)
			return
		}
		f := &farSite{s.newPair(farHost, func(port int) { line.carry(s.lab, port) }), line}
		line.shape.Store(&shape{roundTrip: farRoundTrip})
		line.cut(false) // so that no connection has known a shorter line
		f.awaitSides()
		f.states()
		f.transfers("far")
		f.pings()
		f.events()
		line.shape.Store(&shape{roundTrip: farRoundTrip, loss: 0.01, bitRate: 20e6})
		f.transfers("lossy")
	})
}

// states applies 40 small files of one directory, in no order.
func (f *farSite) states() {
	files := f.lab.Files(identity.DefaultFleet)
	var sls strings.Builder
	for _, i := range mathrand.New(mathrand.NewPCG(1, 1)).Perm(40) { //nolint:gosec // the same order each time
		name := fmt.Sprintf("app/files/%d.conf", i)
		f.lab.Write(filepath.Join(files, name), strings.Repeat(rand.Text()+"\n", 40))
		fmt.Fprintf(&sls, "{{ opts.root_dir }}/%s:\n  file.managed: [source: 'salt://%[1]s', makedirs: True]\n", name)
	}
	f.lab.Write(filepath.Join(files, "app", "init.sls"), sls.String())
	f.rest(21 * time.Second) // a master keeps its list of files for 20 s
	for _, run := range []string{"a first state", "a second state"} {
		f.compare(run, 1, func(s side) float64 { return f.time(s, "state.apply", "app") })
	}
}

func (f *farSite) transfers(name string) {
	f.serveFile(farFileSize)
	f.compare("a "+name+" file", f.rounds, f.getFile)
	f.compare("a "+name+" return", f.rounds, func(s side) float64 { return f.sendReturn(s, farFileSize) })
}

func (f *farSite) pings() {
	ours := f.sides[0]
	f.record("far: s to ping", f.pingBeside(ours))
	f.record("far: s to ping beside a file", repeat(f.rounds, func() float64 {
		return f.pingBeside(ours, "cp.get_file", "salt://large", filepath.Join(ours.minion.Dir, rand.Text()))
	}))
}

func (f *farSite) events() {
	ours := f.sides[0]
	f.record("saltgate: s for events", f.drain(ours.minion, farEvents, func() {
		f.record("far: s to ping beside events", f.pingBeside(ours))
	}))

	released, err := f.programs.Released(f.ctx, filepath.Join(filepath.Dir(f.programs.Shim), "released"))
	f.check(err)
	f.lab.Shim = released.Shim
	old := f.lab.NewMinion(identity.DefaultFleet, "released", "").Join("--url", f.url).Start()
	f.lab.Shim = f.programs.Shim
	defer old.Shim.Kill()
	defer old.Daemon.Kill()
	f.master.AwaitPing(old)
	f.record("released: s for an event", f.drain(old, releasedEvents, func() {})/(releasedEvents-1))
}

// drain fires events while the line is cut. It returns the seconds from the first on the master's bus to the last.
func (f *farSite) drain(m *lab.Minion, n int, meanwhile func()) float64 {
	tag := "bench/" + m.ID
	bus, shim := f.master.Listen(), f.signInAs(m, fmt.Sprint("127.0.0.1:", m.Port))
	defer shim.conn.Close()
	f.line.cut(true)
	for i := range n {
		_, err := shim.ask(salt.Map{
			{Key: "cmd", Value: salt.Str("_minion_event")}, {Key: "id", Value: salt.Str(m.ID)}, {Key: "tag", Value: salt.Str(tag)},
			{Key: "data", Value: salt.Map{{Key: "n", Value: salt.Int(int64(i))}}.Pack()},
		})
		f.check(err)
	}
	f.line.cut(false)
	f.until("the first event has come", 1, func() int { return len(bus.Tagged(tag)) })
	meanwhile()
	f.until("the outbox is empty", 0, func() int {
		f.rest(time.Second)
		return -m.Status().OutboxMessages
	})
	events := bus.Tagged(tag)
	for i, event := range events {
		if got, _ := event.Get("data").Get("n").Int(); got != int64(i) || len(events) != n {
			f.Fatalf("of %d events %d came, and number %d was in place %d", n, len(events), got, i)
		}
	}
	return f.stampOf(events[n-1]).Sub(f.stampOf(events[0])).Seconds()
}
