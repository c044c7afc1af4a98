package delivery

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
)

func TestRollGatewaysThenReplaceMasters(t *testing.T) {
	labtest.Need(t, "haproxy")
	l := labtest.New(t)
	l.StartCA()
	l.StartHAProxy(l.URL, l.AddGateway("--plain-http"), l.AddGateway("--plain-http"))
	l.AddMaster()
	l.AddMaster()
	buses := []*lab.Events{l.Masters[0].Listen(), l.Masters[1].Listen()}
	for _, m := range [][2]string{{"web1", "web"}, {"web2", "web"}, {"db1", "db"}} {
		addMinion(l, m[0], "grains: {role: "+m[1]+"}\nmine_functions: {who: [mine_function: grains.get, id]}\n")
	}
	settle(l)
	for _, bus := range buses {
		awaitPresent(l, bus, "db1", "web1", "web2")
	}
	rollGateways(l, buses)

	awaitMine(l, l.Minions[2], map[string]string{"web1": "web1", "web2": "web2", "db1": "db1"}, "*", "who")
	for _, m := range l.Masters {
		m.Bridge.Kill()
		m.Daemon.Kill()
	}
	started := time.Now()
	fresh := []*lab.Master{l.AddMaster(), l.AddMaster()}
	l.Settle()
	t.Logf("two empty masters were ready and warm %s after their start", time.Since(started).Round(time.Second/10))
	// Before any salt-call, whose request for its pillar would tell a master its grains.
	for _, m := range fresh {
		checkTargeting(l, m)
	}
	for i, m := range fresh {
		other := fresh[1-i]
		cordon(l, other, true)
		checkMine(l, m)
		cordon(l, other, false)
	}
}

func rollGateways(l *lab.Lab, buses []*lab.Events) {
	length := "12" // above the time for which a minion must be away to count as lost
	if labtest.Long {
		length = "60"
	}
	result := begin(l.Masters[0], "*", "test.sleep", length)
	var jid string
	l.Until("the job is published", func() error {
		for _, data := range buses[0].Tagged("salt/job/") {
			if data.Get("fun").Text() == "test.sleep" {
				jid = data.Get("jid").Text()
			}
		}
		return lab.Unless(jid != "", "it is not")
	})
	started := time.Now()
	for _, g := range l.Gateways {
		stop(l, g.Process)
		g.Start()
		g.AwaitReady()
	}
	l.Logf("both gateways were rolled in %s; test.sleep %s had %d returns by then",
		time.Since(started).Round(time.Second/10), length, len(buses[0].Tagged("salt/job/"+jid+"/ret/")))
	expect(l, <-result, allTrue(l.Minions...))
	awaitVerdicts(l, jid, "db1 returned 0, web1 returned 0, web2 returned 0")
	for _, m := range l.Minions {
		if s := m.Status(); !s.Since.After(started) || s.Counters["connection lost"] > 0 {
			l.Errorf("%s should have moved without a break: %+v", m.ID, s)
		}
	}
	for _, bus := range buses {
		if arrived, lost := changes(bus, "new"), changes(bus, "lost"); !slices.Equal(arrived, []string{"db1", "web1", "web2"}) || len(lost) > 0 {
			l.Errorf("presence flapped: new %q, lost %q", arrived, lost)
		}
	}
}

func checkTargeting(l *lab.Lab, m *lab.Master) {
	bus := m.Listen()
	m.Ping(l.Minions...)
	expect(l, m.Command("-G", "role:web", "test.echo", "hi"), lab.Returns{"web1": `"hi"`, "web2": `"hi"`})
	var expected []string
	for _, data := range bus.Tagged("salt/job/") {
		if data.Get("fun").Text() == "test.echo" {
			expected = append(expected, texts(data.Get("minions"))...)
		}
	}
	if !slices.Equal(sorted(expected...), []string{"web1", "web2"}) {
		l.Errorf("%s expected %q to match role:web", m.ID, expected)
	}
}

// checkMine needs m to be the only master that takes requests.
func checkMine(l *lab.Lab, m *lab.Master) {
	for _, c := range []struct {
		target, kind string
		want         map[string]string
	}{
		{"*", "glob", map[string]string{"web1": "web1", "web2": "web2", "db1": "db1"}},
		{"role:web", "grain", map[string]string{"web1": "web1", "web2": "web2"}},
	} {
		got := m.Command("db1", "mine.get", c.target, "who", c.kind)["db1"]
		if !maps.Equal(lab.Decode[map[string]string](l, got), c.want) {
			l.Errorf("mine.get %s on %s is %s", c.target, m.ID, got)
		}
	}
}

func awaitMine(l *lab.Lab, asker *lab.Minion, want map[string]string, args ...string) {
	l.Helper()
	l.Until("the mine is filled", func() error {
		var got map[string]string
		text := asker.Call(append([]string{"mine.get"}, args...)...)
		return lab.Unless(json.Unmarshal([]byte(text), &got) == nil && maps.Equal(got, want), "it holds %s", text)
	})
}
