package delivery

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

func texts(list salt.Value) (items []string) {
	for item := range list.Items() {
		items = append(items, item.Text())
	}
	return items
}

// changes returns each id as often as the bus has called it "new", or "lost".
func changes(bus *lab.Events, kind string) (ids []string) {
	for _, data := range bus.Tagged("salt/presence/change") {
		ids = append(ids, texts(data.Get(kind))...)
	}
	return sorted(ids...)
}

func awaitPresent(l *lab.Lab, bus *lab.Events, want ...string) {
	l.Helper()
	l.Until("the master lists "+strings.Join(want, " ")+" as present", func() error {
		all := bus.Tagged("salt/presence/present")
		return lab.Unless(len(all) > 0 && slices.Equal(texts(all[len(all)-1].Get("present")), want), "it fired %q", all)
	})
}

// awaitMinion waits until `saltgate minions` shows id in a state, and returns its row.
func awaitMinion(l *lab.Lab, id, state string) (row admin.Minion) {
	l.Helper()
	l.Until(id+" is "+state, func() error {
		all := lab.Decode[[]admin.Minion](l, l.Admin("minions", "--json"))
		i := slices.IndexFunc(all, func(m admin.Minion) bool { return m.ID == id && m.State == state })
		if i >= 0 {
			row = all[i]
		}
		return lab.Unless(i >= 0, "%+v", all)
	})
	return row
}

func TestPresence(t *testing.T) {
	l := labtest.New(t)
	startEdge(l)
	doomed, other := l.Gateways[0], l.AddGateway()
	bus := l.AddMaster().Listen()
	started := time.Now()
	stranded := addMinion(l, "stranded", "grains: {saltversion: '3000.1'}\n")
	leaver := addMinion(l, "leaver", "", "--url", other.URL())
	addMinion(l, "stayer", "", "--url", other.URL())
	l.NewMinion(labtest.Fleet, "unseen", "").Join()
	settle(l)
	awaitPresent(l, bus, "leaver", "stayer", "stranded")
	awaitMinion(l, "unseen", "never-seen")
	row := awaitMinion(l, "stranded", "connected")
	if row.Gateway != doomed.ID || row.Address != "127.0.0.1" || row.Salt != "3000.1" || row.Why != "" || row.Since.Before(started) ||
		row.LastSeen.Before(row.Since) || row.Software == "" || row.Software != l.Status().Gateways[0].Software {
		t.Errorf("a connected minion shows as %+v", row)
	}

	stopped := time.Now()
	stop(l, leaver.Shim)
	doomed.Kill()
	killed := time.Now()
	row = awaitMinion(l, "leaver", "disconnected")
	if row.Why != "the shim was stopped" || row.LastSeen.Before(stopped) || row.Gateway != other.ID {
		t.Errorf("a minion whose shim was stopped shows as %+v", row)
	}
	row = awaitMinion(l, "stranded", "disconnected")
	if !strings.Contains(row.Why, "gateway stopped") || row.LastSeen.After(killed) || row.LastSeen.Before(row.Since) {
		t.Errorf("a minion whose gateway was killed shows as %+v", row)
	}
	if table := l.Admin("minions"); !strings.Contains(table, "the shim was stopped") || !strings.Contains(table, "3000.1") {
		t.Errorf("the table is\n%s", table)
	}
	awaitPresent(l, bus, "stayer")
	t.Logf("the master heard of the loss %s after the gateway was killed", time.Since(killed).Round(time.Second/10))

	// The gateway's new process must not revive what the old one saw.
	stranded.Shim.Kill()
	doomed.Start()
	doomed.AwaitReady()
	leaver.Shim.Start()
	awaitPresent(l, bus, "leaver", "stayer")
	if again := awaitMinion(l, "stranded", "disconnected"); again.LastSeen.After(killed) {
		t.Errorf("after its gateway's restart, the minion shows as %+v", again)
	}
	arrived, lost := changes(bus, "new"), changes(bus, "lost")
	if !slices.Equal(arrived, []string{"leaver", "leaver", "stayer", "stranded"}) || !slices.Equal(lost, []string{"leaver", "stranded"}) {
		t.Errorf("the master was told of new %q and lost %q", arrived, lost)
	}
}
