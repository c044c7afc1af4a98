package members

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/presence"
)

func TestAnOutageRemovesNoMinion(t *testing.T) {
	members, long := map[identity.Name]record.Member{}, time.Now().Add(-time.Hour)
	for id := range massDeletion + 1 {
		name := identity.NewName(identity.Minion, "", string(rune('a'+id)))
		members[name] = record.Member{Name: name, State: record.Active, Ephemeral: time.Minute, Changed: long}
	}
	for _, c := range []struct {
		gateway   bus.GatewayAdvert
		isWatched bool
		want      int
	}{
		{bus.GatewayAdvert{Connections: 1}, true, 0},
		{bus.GatewayAdvert{Ready: true}, true, 0},
		{bus.GatewayAdvert{Ready: true, Connections: 1}, false, 0},
		{bus.GatewayAdvert{Ready: true, Connections: 1}, true, len(members)},
	} {
		l := &sightings{presence: &presence.Table{}, seen: map[identity.Name]time.Time{}}
		for name := range members {
			l.seen[name] = long
		}
		l.presence.Hear(bus.Encode(c.gateway))
		memberOf := func(name identity.Name) record.Member { return members[name] }
		if got := len(l.gone(slices.Collect(maps.Keys(members)), memberOf, func(string) bool { return c.isWatched })); got != c.want {
			t.Errorf("with %+v, %d are gone, want %d", c.gateway, got, c.want)
		}
	}
}
