package admin

import (
	"fmt"
	"runtime"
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

// BenchmarkShowMinions is most of a first search of the status page, and of its memory.
func BenchmarkShowMinions(b *testing.B) {
	const minions = 60_000
	ca, now := testca.New(b), time.Now()
	members := roster.New(ca.Trust)
	members.IsGivenVerified = true
	f, key := NewWatch(Source{Roster: members}).feed, seal.PublicKeyOf(testca.Key(b).Public())
	var names []identity.Name
	for i := range minions {
		name := identity.NewName(identity.Minion, "default", fmt.Sprintf("host-%06d.example.com", i))
		member := record.Member{Name: name, Key: key, State: record.Active, Changed: now, Enrolled: now, Origin: record.Origin{By: record.ByToken}}
		if err := members.Apply(record.MemberKey(name), testca.Sign(b, ca, record.MemberKey(name), 1, member)); err != nil {
			b.Fatal(err)
		}
		connection := bus.Connection{Instance: "ABCDEFGHIJKLMNOPQRSTUVWXYZ", Address: "192.0.2.1", Since: now, Software: "v1.0.0"}
		sighting := bus.Encode(bus.Sighting{Boot: "boot", Connections: []bus.Connection{connection}})
		f.presence.Read(bus.Stored{Subject: bus.Presence(name.Fleet, name.ID, "gw"), Data: sighting}, members.Has)
		names = append(names, name)
	}
	for b.Loop() {
		f.presence.Hear(bus.Encode(bus.GatewayAdvert{ID: "gw", Boot: "boot"}))
		for _, name := range names {
			if m := f.showMinion(members.Member(name), health.Health{State: health.Well}); m.State != "connected" {
				b.Fatalf("%+v", m)
			}
		}
	}
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	b.ReportMetric(float64(memory.HeapAlloc)/minions, "B/minion")
	runtime.KeepAlive(f)
}
