package bus

import (
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/internal/base/share"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

const maxAdvertSize = 32 << 10

var errTooManyAdverts = errors.New("the fleet's bridges advertise too often, or too much")

// HearBridges gives take the adverts of one fleet, or of Any. Checking one is costly, so each fleet has a ration.
func (c *Conn) HearBridges(
	fleet string, keyOf func(identity.Name) seal.PublicKey, take func(fleet string, advert BridgeAdvert, err error),
) (*nats.Subscription, error) {
	var rations share.Rates
	return c.Subscribe(Bridges(fleet), func(m *nats.Msg) {
		from := FleetOf(m.Subject)
		isAllowed := len(m.Data) <= maxAdvertSize && rations.Of(from, 2*record.MaxBridges, 5*time.Second).Allow()
		if !isAllowed {
			take(from, BridgeAdvert{}, errTooManyAdverts)
			return
		}
		advert, err := OpenBridgeAdvert(m.Subject, m.Data, keyOf)
		take(from, advert, err)
	})
}
