package admin

import (
	"slices"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/health"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

func TestKeptSummariesSayWhatNewOnesWould(t *testing.T) {
	ca, version := testca.New(t), uint64(0)
	members := roster.New(ca.Trust)
	w := NewWatch(Source{Roster: members})
	members.OnMember = w.TakeMember
	c := census{fleet: "default", feed: w.feed, events: w.Events}
	put := func(id string, state record.State, exit record.Exit) {
		version++
		m := record.Member{Name: c.name(id), Key: seal.PublicKeyOf(testca.Key(t).Public()), State: state, Exit: exit}
		if err := members.Apply(record.MemberKey(m.Name), testca.Sign(t, ca, record.MemberKey(m.Name), version, m)); err != nil {
			t.Fatal(err)
		}
	}
	connect := func(id string) {
		w.feed.presence.Hear(bus.Encode(bus.GatewayAdvert{ID: "gw", Boot: "1"}))
		sighting := bus.Sighting{Boot: "1", Connections: []bus.Connection{{Address: "192.0.2.1", Since: time.Now()}}}
		w.feed.sightingsOf(c.fleet).Each(bus.Stored{Subject: bus.Presence(c.fleet, id, "gw"), Data: bus.Encode(sighting)})
	}
	killGateway := func() { w.feed.presence.Hear(bus.Encode(bus.GatewayAdvert{ID: "gw", Boot: "1", Gone: true})) }
	paths := []health.Health{{State: health.Well}, {State: health.Down, Why: "No Master"}, {State: health.Unknown, Why: "No NATS"}}
	for i, step := range []struct {
		happen func()
		listed []string
	}{
		{func() { put("web", record.Active, "") }, []string{"web"}},
		{func() { connect("web") }, []string{"web"}},
		{func() { put("db", record.Suspended, "") }, []string{"db", "web"}},
		{killGateway, []string{"db", "web"}},
		{func() { put("db", record.Revoked, record.Removed) }, []string{"web"}},
	} {
		step.happen()
		w.review.noteLineup()
		c.update()
		for _, path := range paths {
			var want []Summary
			for _, id := range step.listed {
				want = append(want, w.feed.showMinion(members.Member(identity.NewName(identity.Minion, c.fleet, id)), path).Summary())
			}
			got := slices.Collect(func(yield func(Summary) bool) { c.summarise(path, yield) })
			if !slices.Equal(got, want) {
				t.Errorf("step %d gives %+v, want %+v", i, got, want)
			}
		}
	}
}
