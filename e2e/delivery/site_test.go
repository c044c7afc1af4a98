package delivery

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/minionshim"
)

// startEdge runs the CA, and one gateway behind a relay at the lab's URL.
func startEdge(l *lab.Lab, gatewayFlags ...string) *relay {
	l.Helper()
	l.StartCA()
	return startRelay(l, strings.TrimPrefix(l.URL, "https://"), l.AddGateway(gatewayFlags...).Addr)
}

func addMinion(l *lab.Lab, id, config string, shimFlags ...string) *lab.Minion {
	l.Helper()
	m := l.NewMinion(labtest.Fleet, id, config).Join()
	m.Shim.Args = append(m.Shim.Args, shimFlags...)
	return m.Start()
}

// settle also waits until each minion has finished starting, and runs jobs.
func settle(l *lab.Lab) {
	l.Helper()
	l.Settle()
	for _, m := range l.Minions {
		if m.Daemon.Running() {
			expect(l, l.Masters[0].Command("-t", "60", m.ID, "test.ping"), lab.Returns{m.ID: "true"})
		}
	}
}

// namedMaster configures a master whose pillar says which one it is.
func namedMaster(l *lab.Lab) *lab.Master {
	l.Helper()
	m := l.NewMaster(labtest.Fleet)
	l.SetPillar(m.ID, "from: "+m.ID+"\n")
	l.Write(filepath.Join(m.Dir, "master.d", "pillar.conf"), fmt.Sprintf("pillar_roots: {base: [%s]}\n", l.Path("pillar", m.ID)))
	return m
}

func pillarSource(l *lab.Lab, minion *lab.Minion) string {
	l.Helper()
	return lab.Decode[map[string]string](l, minion.Call("pillar.items"))["from"]
}

func expect(l *lab.Lab, got, want lab.Returns) {
	l.Helper()
	if !maps.Equal(got, want) {
		l.Fatalf("got %.300v, want %.300v", got, want)
	}
}

func allTrue(minions ...*lab.Minion) lab.Returns {
	all := lab.Returns{}
	for _, m := range minions {
		all[m.ID] = "true"
	}
	return all
}

// begin runs `salt` in the background.
func begin(m *lab.Master, args ...string) <-chan lab.Returns {
	result := make(chan lab.Returns, 1)
	go func() { result <- m.Command(args...) }()
	return result
}

func stop(l *lab.Lab, p *lab.Process) {
	l.Helper()
	if status := p.Stop(); status != 0 {
		l.Fatalf("%s ended with status %d on SIGTERM", p.Name, status)
	}
}

func at(gateway *lab.Gateway) func(minionshim.Status) bool {
	return func(s minionshim.Status) bool { return s.Connected && s.Gateway == gateway.ID }
}

func offline(s minionshim.Status) bool { return s.Running && !s.Connected }

func outboxEmpty(s minionshim.Status) bool { return s.Running && s.OutboxMessages == 0 }

func sorted(items ...string) []string { return slices.Sorted(slices.Values(items)) }
