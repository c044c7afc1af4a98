//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/cmd/saltgate/loadgen"
	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
	"github.com/saltgate/saltgate/minionshim"
)

// onHost runs do with one real minion and its real shim, and with a channel straight to the same master.
func (r *run) onHost(do func(s *site, g *lab.Gateway, m *lab.Minion, stock *direct)) {
	if !r.needsSalt() {
		return
	}
	r.inSite(func(s *site) {
		g := s.lab.AddGateway()
		s.master.Daemon.Start()
		s.startBridge()
		m := s.lab.NewMinion(identity.DefaultFleet, "web1", "").Join("--url", g.URL()).Start()
		s.lab.Settle()
		stock := s.accept(s.lab, s.master, "direct")[0]
		s.check(stock.signIn())
		do(s, g, m, stock)
	})
}

// host measures the shim's size, and a highstate's on the link.
func (r *run) host() {
	r.onHost(func(s *site, g *lab.Gateway, m *lab.Minion, stock *direct) {
		returns := s.highstates(m)
		s.rest(idleTime)
		const window = time.Minute
		s.record("shim: idle percent", 100*cost(s.cpuOf(m.Shim.PID()), func() { s.rest(window) })/window.Seconds())
		s.record("shim: MiB", s.rss(m.Shim.PID())/1024)
		info, err := os.Stat(r.programs.Shim)
		s.check(err)
		s.record("shim: binary MB", float64(info.Size())/1e6)
		s.linkBytes(g, stock, returns)
	})
}

// highstates returns the results of a first run of 150 states, and of a second,
// which changes nothing.
func (s *site) highstates(m *lab.Minion) (results []salt.Value) {
	words := strings.Fields(
		"nginx postgres redis haproxy chrony sshd sudo audit cron logrotate backup metrics agent worker app api queue cache proxy vault",
	)
	random := rand.New(rand.NewPCG(1, 1)) //nolint:gosec // the same states each time
	word := func() string { return words[random.IntN(len(words))] }
	var sls strings.Builder
	for i := range 50 {
		name := fmt.Sprintf("%s-%s-%d", word(), word(), i)
		dir := filepath.Join(m.Dir, "etc", word(), name)
		fmt.Fprintf(&sls, "%s-dir:\n  file.directory:\n    - name: %s\n    - makedirs: True\n", name, dir)
		fmt.Fprintf(
			&sls,
			"%s-conf:\n  file.managed:\n    - name: %s/%s.conf\n    - contents: %s = %x\n",
			name, dir, word(), word(), random.Uint64(),
		)
		fmt.Fprintf(&sls, "%s-reload:\n  cmd.run:\n    - name: echo reloaded %s\n    - onchanges: [file: %[1]s-conf]\n", name, word())
	}
	files := s.lab.Files(identity.DefaultFleet)
	s.lab.Write(filepath.Join(files, "top.sls"), "base:\n  '*': [host]\n")
	s.lab.Write(filepath.Join(files, "host.sls"), sls.String())
	events := s.master.Listen()
	for range 2 {
		ret := events.Await("salt/job/" + s.master.Async(m.ID, "state.apply") + "/ret/")
		if code, _ := ret.Get("retcode").Int(); code != 0 || len(ret.Get("return")) < 30_000 {
			s.Fatalf("the highstate gave %.500q", ret.Get("return"))
		}
		results = append(results, ret.Get("return"))
	}
	return results
}

// signInAs speaks as the minion, with its key, to its shim or master.
func (s *site) signInAs(m *lab.Minion, address string) *direct {
	text, err := os.ReadFile(filepath.Join(m.Dir, "pki", "minion.pem"))
	s.check(err)
	key, err := salt.ParsePrivateKey(text)
	s.check(err)
	channel := &direct{ctx: s.ctx, id: m.ID, address: address, as: salt.NewMinion(key, salt.Algos{})}
	s.check(channel.signIn())
	return channel
}

type byteCounter struct{ atomic.Int64 }

func (c *byteCounter) Write(b []byte) (int, error) {
	c.Add(int64(len(b)))
	return len(b), nil
}

// linkBytes counts what a simulated shim sends, TLS included, to return each result.
func (s *site) linkBytes(g *lab.Gateway, stock *direct, results []salt.Value) {
	var sent byteCounter
	tap := s.lab.Addr()
	s.serve(s.lab, "tcp", tap, func(near net.Conn) {
		far, err := new(net.Dialer).DialContext(s.ctx, "tcp", g.Addr)
		if err == nil {
			defer far.Close()
			go io.Copy(near, far) //nolint:errcheck // ends with far
			_, _ = io.Copy(io.MultiWriter(&sent, far), near)
		}
	})
	s.grow(1)
	var result atomic.Pointer[salt.Value]
	c := loadgen.New([]string{"https://" + tap}, tunnel.Dialer{}, func(_ context.Context, m *minionshim.Simulated, job salt.Map) salt.Map {
		return loadgen.Return(m.ID(), job, *result.Load())
	}, slog.Default())
	defer c.Close()
	m, seen := c.Add(s.creds[0]), s.countReturns(s.lab, s.master)
	returned := func(v salt.Value) float64 {
		result.Store(&v)
		return cost(func() float64 { return float64(sent.Load()) }, func() {
			jid := s.master.Async(m.ID(), "state.apply")
			s.until("it has returned", 1, func() int { return seen.of(jid) })
			s.rest(time.Second) // for anything that follows a return
		})
	}
	returned(salt.Map{}.Pack()) // it connects, and gets the job key
	for i, name := range []string{"first highstate", "second highstate"} {
		load := loadgen.Return(stock.id, job("20260101000000000001", "*", "state.apply"), results[i])
		s.record("stock: bytes, "+name, float64(len(stock.as.Request(stock.session, load).Frame)))
		s.record("saltgate: bytes, "+name, returned(results[i]))
	}
}
