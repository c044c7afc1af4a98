package bus

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/internal/base/share"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

const (
	// refusalsPerSecond bounds what one part tells of one fleet. Its log and its metrics count them all.
	refusalsPerSecond = 10
	maxRefusalSize    = 4 << 10
)

// Refusals carries a fleet's Refusals. That of identity.NoFleet has those of strangers.
func Refusals(fleet string) string { return guarded + "sg.refusals." + fleet }

// Refusal is news that a part has turned somebody away. It is not stored.
type Refusal struct {
	Role   identity.Role `msgpack:"role,omitempty"` // with ID, whom it has refused, if that is known
	ID     string        `msgpack:"id,omitempty"`
	Reason wire.Reason   `msgpack:"reason"`
}

// RefusalNews tells whoever watches the installation of one part's refusals. The zero value tells nobody.
type RefusalNews struct {
	conn  atomic.Pointer[Conn]
	rates share.Rates
}

// Use is called once the part has NATS.
func (n *RefusalNews) Use(conn *Conn) { n.conn.Store(conn) }

// Tell publishes one refusal. Any field of who may be empty.
func (n *RefusalNews) Tell(who identity.Name, why error) {
	conn, fleet := n.conn.Load(), cmp.Or(who.Fleet, identity.NoFleet)
	if conn == nil {
		return
	}
	if isAllowed := n.rates.Of(fleet, refusalsPerSecond, time.Second).Allow(); !isAllowed {
		return
	}
	reason := wire.ReasonOf(wire.ReasonOf(why).Err())                             // which cuts it short
	_ = conn.Publish(Refusals(fleet), Encode(Refusal{who.Role, who.ID, *reason})) // the log has it too
}

// OfQuotas returns refuse, with news of each refusal.
func (n *RefusalNews) OfQuotas(refuse record.Refuser) record.Refuser {
	return func(fleet string, quota record.Quota) error {
		err := refuse(fleet, quota)
		n.Tell(identity.Name{Fleet: fleet}, err)
		return err
	}
}

// HearRefusals gives take those of every fleet, within a ration for each.
func (c *Conn) HearRefusals(take func(fleet string, refusal Refusal)) (*nats.Subscription, error) {
	var rations share.Rates
	return c.Subscribe(Refusals(Any), func(m *nats.Msg) {
		fleet := FleetOf(m.Subject)
		isAllowed := len(m.Data) <= maxRefusalSize && rations.Of(fleet, 5*refusalsPerSecond, time.Second).Allow()
		if !isAllowed {
			return
		}
		if refusal, err := Decode[Refusal](m.Data); err == nil {
			take(fleet, refusal)
		}
	})
}
