package ca

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/saltgate/saltgate/ca/internal/asg"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

func TestNoticesInAnyOrderAndNumberAgree(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		var i instance
		var ended, warm bool
		for range 1 + random.IntN(12) {
			n := asg.Notice{Change: asg.Launched + asg.Change(random.IntN(3)), Group: "web", Warm: random.IntN(4) == 0}
			ended, warm = ended || n.Change == asg.Ended, warm || n.Warm
			if next := i; next.hear("q", n) == nil { // else nothing is stored
				i = next
			}
		}
		if i.Ended != ended || i.Warm != warm || i.Group != "web" {
			t.Fatalf("got %+v, want ended %t and warm %t", i, ended, warm)
		}
	}
}

func TestEachChangeHasOneEvent(t *testing.T) {
	var last told
	now := time.Now()
	for i, step := range []struct {
		member record.Member
		want   string
	}{
		{record.Member{State: record.Revoked}, ""}, // a key that was barred before it enrolled
		{record.Member{State: record.Active, Enrolled: now, Trial: now}, ""},
		{record.Member{State: record.Active, Enrolled: now}, "+"},
		{record.Member{State: record.Suspended, Enrolled: now}, ""},
		{record.Member{State: record.Revoked, Enrolled: now}, "-"},
		{record.Member{State: record.Revoked, Enrolled: now.Add(1)}, "+-"},
		{record.Member{State: record.Active, Enrolled: now.Add(2)}, "+"},
		{record.Member{State: record.Active, Enrolled: now.Add(3)}, "-+"},
		{record.Member{State: record.Active, Enrolled: now}, ""}, // at a replica that is behind
	} {
		got := ""
		for _, e := range last.due(step.member) {
			got += map[bool]string{false: "+", true: "-"}[e.Removed]
			_ = last.note(e)
		}
		if again := last.due(step.member); got != step.want || again != nil {
			t.Errorf("step %d gave %q and then %v, want %q", i, got, again, step.want)
		}
	}
}

func TestAnOutageRemovesNoMinion(t *testing.T) {
	members, long := map[identity.Name]record.Member{}, time.Now().Add(-time.Hour)
	for id := range massDeletion + 1 {
		name := identity.NewName(identity.Minion, "", string(rune('a'+id)))
		members[name] = record.Member{Name: name, State: record.Active, Ephemeral: time.Minute, Changed: long}
	}
	for _, c := range []struct {
		gateway bus.GatewayAdvert
		want    int
	}{{bus.GatewayAdvert{Connections: 1}, 0}, {bus.GatewayAdvert{Ready: true}, 0}, {bus.GatewayAdvert{Ready: true, Connections: 1}, len(members)}} {
		l := &lookout{seen: map[identity.Name]time.Time{}}
		for name := range members {
			l.seen[name] = long
		}
		l.presence.Hear(bus.Encode(c.gateway))
		if got := len(l.gone(members)); got != c.want {
			t.Errorf("with %+v, %d are gone, want %d", c.gateway, got, c.want)
		}
	}
}
