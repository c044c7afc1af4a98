package fleet

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/presence"
)

// maxUnknown bounds the sightings that are kept of ids which are not on the roster.
const maxUnknown = 10_000

func (r *Roster) followSightings(ctx context.Context, conn *bus.Conn, suspendedCame func(id string)) {
	if err := r.AwaitRead(ctx); err != nil {
		return
	}
	var unknown unknownIDs
	read := func(m bus.Stored) {
		defer r.revision.Add(1)
		r.presence.Read(m)
		id := record.Untoken(bus.Part(m.Subject, 3))
		if r.Minion(id).State == record.Suspended {
			suspendedCame(id)
		}
		if r.isKnown(id) {
			return
		}
		evicted, ok := unknown.add(id)
		if ok && !r.isKnown(evicted) {
			r.presence.Forget(r.name(evicted))
		}
	}
	conn.Tail(ctx, bus.Reader{Stream: bus.PresenceStream.Of(r.fleet), Filter: bus.AllPresence(r.fleet), Each: read, Live: r.sighting.Store})
}

func (r *Roster) isKnown(id string) bool { return r.Minion(id).State != "" }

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

// unknownIDs lists the latest ids that were sighted and not on the roster. A sighting may come just ahead of its
// minion's entry, or be made up.
type unknownIDs struct {
	order []string
	has   map[string]bool
}

// add returns the id that has to make room, if one does.
func (u *unknownIDs) add(id string) (evicted string, ok bool) {
	if u.has[id] {
		return "", false
	}
	if u.has == nil {
		u.has = map[string]bool{}
	}
	u.has[id] = true
	u.order = append(u.order, id)
	if len(u.order) <= maxUnknown {
		return "", false
	}
	evicted = u.order[0]
	u.order = u.order[1:]
	delete(u.has, evicted)
	return evicted, true
}
