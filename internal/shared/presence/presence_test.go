package presence_test

import (
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/presence"
)

var web = identity.NewName(identity.Minion, "a", "web.example.com")

func isWeb(name identity.Name) bool { return name == web }

type table struct{ presence.Table }

func (t *table) advertise(advert bus.GatewayAdvert) {
	t.Hear(bus.Encode(advert))
	t.Read(bus.Stored{Subject: bus.Gateway(advert.ID), Data: bus.Encode(advert), Time: time.Now()}, isWeb)
}

func (t *table) sight(gateway string, s bus.Sighting) {
	t.Read(bus.Stored{Subject: bus.Presence(web.Fleet, web.ID, gateway), Data: bus.Encode(s)}, isWeb)
}

// connect reports web at a live gateway, whose boot is its id and a 1.
func (t *table) connect(gateway string, c bus.Connection) {
	c.Since = time.Now()
	t.advertise(bus.GatewayAdvert{ID: gateway, Boot: gateway + "1"})
	t.sight(gateway, bus.Sighting{Boot: gateway + "1", Connections: []bus.Connection{c}})
}

func TestADeadGatewayLeavesNoGhost(t *testing.T) {
	for name, die := range map[string]func(*table){
		"silent":    func(*table) { time.Sleep(bus.AdvertLife) },
		"gone":      func(p *table) { p.advertise(bus.GatewayAdvert{ID: "g", Boot: "g1", Gone: true}) },
		"restarted": func(p *table) { p.advertise(bus.GatewayAdvert{ID: "g", Boot: "g2"}) },
	} {
		synctest.Test(t, func(t *testing.T) {
			var p table
			p.connect("g", bus.Connection{})
			time.Sleep(bus.AdvertEvery)
			p.advertise(bus.GatewayAdvert{ID: "g", Boot: "g1"})
			lastWord := time.Now()
			if m := p.Of(web); !m.Connected || m.Gateway != "g" {
				t.Fatalf("before: %+v", m)
			}
			die(&p)
			if m := p.Of(web); m.Connected || !m.LastSeen.Equal(lastWord) || m.Why == "" {
				t.Errorf("%s: %+v", name, m)
			}
			if live := p.Gateways(); slices.ContainsFunc(live, func(a bus.GatewayAdvert) bool { return a.Boot == "g1" }) {
				t.Errorf("%s: %+v are live", name, live)
			}
		})
	}
}

func TestALiveConnectionOutranksALaterDeparture(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p table
		if m := p.Of(web); m.Connected || !m.LastSeen.IsZero() {
			t.Errorf("never seen: %+v", m)
		}
		p.connect("g", bus.Connection{})
		first := time.Now()
		time.Sleep(time.Second)
		p.sight("h", bus.Sighting{Boot: "h1", Connections: []bus.Connection{{Since: time.Now()}}, Left: time.Now(), Why: "closed"})
		p.Read(bus.Stored{Subject: bus.Presence(web.Fleet, web.ID, "g"), Data: []byte("junk")}, isWeb)
		if m := p.Of(web); !m.Connected || m.Gateway != "g" {
			t.Errorf("got %+v", m)
		}
		if m := p.Of(identity.NewName(identity.Minion, "b", web.ID)); m.Connected {
			t.Errorf("in another fleet: %+v", m)
		}
		p.sight("g", bus.Sighting{Boot: "g1", Connections: []bus.Connection{{Since: first}}, Left: time.Now()})
		if m := p.Of(web); m.Connected || m.Gateway != "h" || m.Why != "closed" {
			t.Errorf("after both left: %+v", m)
		}
	})
}

func TestARestartIsNoClone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p table
		p.connect("g", bus.Connection{Instance: "1", Address: "192.0.2.1"})
		time.Sleep(time.Second)
		p.connect("h", bus.Connection{Instance: "2", Address: "192.0.2.2"})
		if m := p.Of(web); m.Clones != nil || m.Instance != "2" {
			t.Errorf("while the old connection lingers: %+v", m)
		}
		p.connect("g", bus.Connection{Instance: "1", Address: "192.0.2.1", Cloned: true})
		if m := p.Of(web); !slices.Equal(m.Clones, []string{"192.0.2.1", "192.0.2.2"}) {
			t.Errorf("once it has answered: %+v", m)
		}
	})
}

// A reader that starts after a gateway's restart finds only the advert of the new process.
func TestAMinionMayHaveBeenConnectedUntilItsGatewayRestarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p table
		p.sight("g", bus.Sighting{Boot: "g1", Connections: []bus.Connection{{Since: time.Now()}}})
		time.Sleep(time.Hour)
		restarted := time.Now()
		time.Sleep(time.Hour)
		p.advertise(bus.GatewayAdvert{ID: "g", Boot: "g2", Started: restarted})
		if m := p.Of(web); m.Connected || !m.AwayBy.Equal(restarted) {
			t.Errorf("got %+v, want it away by %s", m, restarted)
		}
	})
}

func TestOnlyTheLatestStrangersAreKept(t *testing.T) {
	var p table
	p.connect("g", bus.Connection{})
	stranger := func(n int) identity.Name { return identity.NewName(identity.Minion, web.Fleet, strconv.Itoa(n)) }
	sighting := bus.Encode(bus.Sighting{Boot: "g1", Connections: []bus.Connection{{}}, Left: time.Now()})
	const kept = 10_000
	for n := range kept + 1 {
		p.Read(bus.Stored{Subject: bus.Presence(web.Fleet, stranger(n).ID, "g"), Data: sighting}, isWeb)
	}
	for name, want := range map[identity.Name]bool{stranger(0): false, stranger(1): true, stranger(kept): true, web: true} {
		if isKept := p.Of(name).Gateway != ""; isKept != want {
			t.Errorf("%s is kept: %t", name, isKept)
		}
	}
}

func TestAGatewayThatComesOrGoesAffectsOnlyItsOwnMinions(t *testing.T) {
	own, other := bus.GatewayAdvert{ID: "g", Boot: "g1"}, bus.GatewayAdvert{ID: "h", Boot: "h1"}
	for name, c := range map[string]struct {
		happen  func(*table)
		affects bool
	}{
		"an advert in time": {func(p *table) { p.advertise(own) }, false},
		"another comes":     {func(p *table) { p.advertise(other) }, false},
		"silence":           {func(*table) { time.Sleep(bus.AdvertLife) }, true},
		"a restart":         {func(p *table) { p.advertise(bus.GatewayAdvert{ID: "g", Boot: "g2"}) }, true},
		"a short silence": {func(p *table) {
			time.Sleep(bus.AdvertLife)
			p.advertise(own)
		}, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			var p table
			p.connect("g", bus.Connection{})
			before, _ := p.AffectedSince(presence.Lineup{})
			c.happen(&p)
			after, affected := p.AffectedSince(before)
			if slices.Contains(affected, web) != c.affects {
				t.Errorf("%s affects %v", name, affected)
			}
			if _, again := p.AffectedSince(after); len(again) > 0 {
				t.Errorf("%s affects %v once more", name, again)
			}
		})
	}
}

func TestASightingIsUnchangedWhenMostOthersAreForgotten(t *testing.T) {
	var p table
	p.connect("g", bus.Connection{Instance: "i", Address: "192.0.2.1"})
	before := p.Of(web).Connection
	var others []identity.Name
	for i := range 2000 {
		sighting := bus.Encode(bus.Sighting{Boot: "g1", Connections: []bus.Connection{{}}})
		stored := bus.Stored{Subject: bus.Presence(web.Fleet, strconv.Itoa(i), "g"), Data: sighting}
		others = append(others, p.Read(stored, func(identity.Name) bool { return true }))
	}
	for _, name := range others {
		p.Forget(name)
	}
	if m := p.Of(web); m.Gateway != "g" || m.Connection != before {
		t.Errorf("web is %+v, want %+v", m, before)
	}
}
