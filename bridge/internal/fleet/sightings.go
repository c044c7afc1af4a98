package fleet

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/presence"
)

func (r *Roster) followSightings(ctx context.Context, conn *bus.Conn, suspendedCame func(id string)) {
	if err := r.AwaitRead(ctx); err != nil {
		return
	}
	read := func(m bus.Stored) {
		defer r.revision.Add(1)
		name := r.presence.Read(m, r.records.Has)
		if r.records.Member(name).State == record.Suspended {
			suspendedCame(name.ID)
		}
	}
	conn.Tail(ctx, bus.Reader{Stream: bus.PresenceStream.Of(r.fleet), Filter: bus.AllPresence(r.fleet), Each: read, Live: r.sighting.Store})
}

// HearGateway takes in a gateway's advert.
func (r *Roster) HearGateway(m *nats.Msg) { r.presence.Hear(m.Data) }

// FollowsSightings reports whether what Connection says is up to date.
func (r *Roster) FollowsSightings() bool { return r.sighting.Load() }

// Connection returns the state of a minion's shim.
func (r *Roster) Connection(id string) presence.Minion { return r.presence.Of(r.name(id)) }

// IsConnected reports whether a minion's shim is connected to a live gateway.
func (r *Roster) IsConnected(id string) bool { return r.Connection(id).Connected }

// IsPresent reports whether the shim that speaks for id is connected, and its daemon runs.
func (r *Roster) IsPresent(id string) bool {
	shim := r.Connection(r.Speaker(id).Name.ID)
	return shim.Connected && !shim.MinionDown
}

// LastRefused is when a gateway last turned a minion away because it is suspended.
func (r *Roster) LastRefused(id string) time.Time { return r.Connection(id).Refused }

// GatewayBoots names the gateway processes that are alive.
func (r *Roster) GatewayBoots() (boots []string) {
	for _, gateway := range r.presence.Gateways() {
		boots = append(boots, gateway.Boot)
	}
	return boots
}
