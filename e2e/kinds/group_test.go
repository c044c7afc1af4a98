package kinds

import (
	"cmp"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

// kind is a minion as somebody has set it up for a stock master.
type kind struct {
	name, id, release string
	config            string
	transport         string
	proxy             bool
	// write lays its files out in another way, given the master's port.
	write func(l *lab.Lab, m *lab.Minion, port int)
	// stockFails is the steps that it fails without a shim.
	stockFails []step
	// stockSays is what Salt logs, if this kind does not work directly at all.
	stockSays string
}

// group is kinds that share their masters' settings, and one host.
type group struct {
	name    string // what the masters add to each kind's name
	release string
	config  string
	kinds   []kind
	// start runs a master and its bridge in another way.
	start func(l *lab.Lab, m *lab.Master)
	// after makes more checks through Saltgate.
	after func(s *side)
}

func (g group) run(t *testing.T) {
	l, masters := realLab(t, g.release)
	writeFiles(l)
	writeCertificate(l)
	var kinds []kind
	for _, k := range g.kinds {
		if _, ok := findSalt(k.release); ok {
			kinds = append(kinds, k)
		} else {
			t.Run(k.id, func(t *testing.T) { labtest.Skip(t, "no Salt "+k.release+" is installed") })
		}
	}
	g.kinds = kinds
	if kinds == nil {
		t.SkipNow()
	}
	stock := g.directly(l, masters)
	through := g.throughSaltgate(l, masters)
	if g.after != nil {
		g.after(through)
	}
	failed := t.Failed()
	for i, k := range g.kinds {
		result := compare(l, stock[i], through.subjects[i])
		if failed {
			result = "FAILS"
		}
		report(l, k.name+g.name, stock[i].Salt, masters, result)
	}
}

func (g group) master(l *lab.Lab, s lab.Salt, more string) *lab.Master {
	return newMaster(l, s, strings.ReplaceAll(g.config+more, "$LAB", l.Dir))
}

func (k kind) minion(s *side, port int) *lab.Minion {
	release, _ := findSalt(k.release)
	config := "master: 127.0.0.1\ntransport: " + cmp.Or(k.transport, "zeromq") + "\n" + direct(port)
	config += strings.ReplaceAll(k.config, "$LAB", s.Dir)
	switch {
	case k.write != nil:
		m := newMinion(s.Lab, release, k.id, "")
		k.write(s.Lab, m, port)
		return m
	case !k.proxy:
		return newMinion(s.Lab, release, k.id, "id: "+k.id+"\n"+config)
	}
	m := newMinion(s.Lab, release, k.id, config)
	s.Check(os.Rename(filepath.Join(m.Dir, "minion"), filepath.Join(m.Dir, "proxy")))
	for _, other := range s.subjects {
		if other.noCall { // all proxies share the directory of the first
			m.Dir = other.Dir
		}
	}
	m.Daemon.Args = []string{filepath.Join(release.Dir, "salt-proxy"), "-c", m.Dir, "-l", "warning", "--proxyid", k.id}
	return m
}

func (g group) directly(l *lab.Lab, release lab.Salt) (all []*subject) {
	master := g.master(l, release, "auto_accept: True\n")
	master.Daemon.Start()
	s := &side{Lab: l, masters: []*lab.Master{master}}
	s.listen()
	awaitPort(l, master.Port)
	for _, k := range g.kinds {
		m := k.minion(s, master.Port)
		one := &subject{Minion: m, silent: k.stockFails, noCall: k.proxy}
		all = append(all, one)
		if k.stockSays != "" {
			one.silent = steps
			awaitFailure(s, m, k.stockSays)
			continue
		}
		s.subjects = append(s.subjects, one)
		m.Daemon.Start()
		if k.proxy { // two would race to make the key that they share
			s.awaitEvent("salt/minion/" + m.ID + "/start")
		}
	}
	if s.subjects != nil {
		s.awaitStarts()
		s.exercise()
		if g.kinds[0].transport != "" {
			s.restartMaster()
		} else { // libzmq connects again by itself, and a master is slow to start
			s.job(restarted, []int{0}, "*", "test.echo", "again")
		}
	}
	master.Daemon.Kill()
	for _, m := range s.subjects {
		m.Daemon.Kill()
	}
	return all
}

// awaitFailure pings a minion until it or its master logs why that cannot work.
func awaitFailure(s *side, m *lab.Minion, says string) {
	m.Daemon.Start()
	defer m.Daemon.Kill()
	s.Until("stock Salt says "+says, func() error {
		if len(s.tagged("salt/minion/"+m.ID+"/start")) > 0 && len(s.masters[0].Command("-t", "2", m.ID, "test.ping")) > 0 {
			s.Fatalf("%s answers a stock master after all", m.ID)
		}
		return lab.Unless(strings.Contains(m.Daemon.Log()+s.masters[0].Daemon.Log(), says), "it does not")
	})
}

func (g group) throughSaltgate(l *lab.Lab, release lab.Salt) *side {
	s := &side{Lab: l}
	for range 2 {
		m := g.master(l, release, "")
		s.masters = append(s.masters, m)
		if g.start != nil {
			g.start(l, m)
		} else {
			m.Start()
		}
	}
	for _, k := range g.kinds {
		m := k.minion(s, l.Port())              // its old master is gone
		flags := []string{"--token", l.Token()} // which leaves the id to the minion
		if k.proxy {
			flags = append(flags, "--proxy-id", k.id)
		}
		if r := m.TryJoin(flags...); r.Status != 0 {
			l.Fatalf("join %s: %s", k.id, r.Err)
		}
		s.subjects = append(s.subjects, &subject{Minion: m, noCall: k.proxy})
	}
	s.listen()
	l.Settle()
	for _, m := range s.subjects {
		m.Shim.Start()
		awaitPort(l, m.Port)
		m.Daemon.Start()
	}
	s.awaitStarts()
	s.exercise()
	for _, m := range s.masters {
		if g.start != nil && strings.Contains(m.Bridge.Log(), "jobs were missed") {
			l.Errorf("the bridge of %s takes the other transport's numbers for missed jobs", m.ID)
		}
	}
	s.restartShims()
	return s
}

// awaitPort is for a minion on ws, which gives up if nothing listens yet.
func awaitPort(l *lab.Lab, port int) {
	l.Helper()
	l.Until("the request port is open", func() error {
		conn, err := net.Dial("tcp", "127.0.0.1:"+strconv.Itoa(port)) //nolint:noctx // loopback answers at once
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func (s *side) awaitStarts() {
	s.Helper()
	for _, m := range s.subjects {
		s.awaitEvent("salt/minion/" + m.ID + "/start")
	}
}
