package lab

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/saltgate/saltgate/internal/protocol/identity"
)

// StartStock runs the master with no bridge. It accepts every minion that asks.
func (m *Master) StartStock() *Master {
	m.lab.Helper()
	m.Configure("auto_accept: True\n")
	m.Daemon.Start()
	return m
}

// StartStock runs the minion with no shim, connected directly to these masters.
func (m *Minion) StartStock(masters ...*Master) *Minion {
	m.lab.Helper()
	var addresses []string
	for _, master := range masters {
		addresses = append(addresses, fmt.Sprintf("%q", loopback(master.Port)))
	}
	list := strings.Join(addresses, ", ")
	if len(masters) > 1 {
		list = "[" + list + "]"
	}
	m.lab.Write(filepath.Join(m.Dir, "minion.d", "stock.conf"), fmt.Sprintf("id: %q\nmaster: %s\n", m.ID, list))
	m.Daemon.Start()
	return m
}

// AwaitPing waits until each minion has answered a ping from this master.
func (m *Master) AwaitPing(minions ...*Minion) {
	m.lab.Helper()
	for _, minion := range minions {
		m.lab.Until(minion.ID+" answers "+m.ID, func() error {
			got := m.Command("-t", "2", "-L", minion.ID, "test.ping")
			return Unless(got[minion.ID] == "true", "%v", got)
		})
	}
}

// PopulateStock adds one master and a minion for each id, with no Saltgate
// between them, and waits until all answer.
func (l *Lab) PopulateStock(ids ...string) *Master {
	l.Helper()
	master := l.NewMaster(identity.DefaultFleet).StartStock()
	var minions []*Minion
	for _, id := range ids {
		minions = append(minions, l.NewMinion(identity.DefaultFleet, id, "").StartStock(master))
	}
	master.AwaitPing(minions...)
	return master
}
