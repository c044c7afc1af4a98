package bus

import (
	"encoding/json"
	"strings"

	"github.com/nats-io/nats.go"
)

const consumerRequests = "$JS.API.CONSUMER.CREATE.>"

// HearReaders calls take for each request for a consumer that a fleet's bridges may have made. isPush is true for a kind that
// Saltgate never asks for, and that NATS can be told to leave out of its limits. No permission can forbid it.
func (c *Conn) HearReaders(take func(fleet string, isPush bool)) (*nats.Subscription, error) {
	return c.Subscribe(consumerRequests, func(m *nats.Msg) {
		stream, name := Part(m.Subject, 4), Part(m.Subject, 5)
		fleet, _, isOfFleet := strings.Cut(name, "_")
		if Stream(stream) != RosterStream {
			_, fleet, isOfFleet = strings.Cut(strings.TrimPrefix(stream, "SG_"), "_")
		}
		if !isOfFleet {
			return
		}
		var request struct {
			Config struct {
				DeliverSubject string `json:"deliver_subject"`
			} `json:"config"`
		}
		err := json.Unmarshal(m.Data, &request) // NATS may read what this cannot
		take(fleet, err != nil || request.Config.DeliverSubject != "")
	})
}
