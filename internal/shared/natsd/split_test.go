package natsd_test

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/saltgate/saltgate/internal/shared/bus"
)

func TestEveryNodeHasAFleetsPartOfASharedStream(t *testing.T) {
	t.Parallel()
	s := newSite(t, 3)
	for i := range s.nodes {
		s.start(i)
	}
	owner, fleets := s.owner(), []string{"a", "b", "c"}
	makeStream(t, owner, jetstream.StreamConfig{Name: "SG_FACTS", Replicas: 3})
	shared := jetstream.StreamConfig{Name: "SG_FACTS", Replicas: 3, Subjects: []string{"sg.facts.>"}, MaxMsgsPerSubject: 1}
	_, err := owner.UpdateStream(t.Context(), shared)
	check(t, err)
	for range 3 { // so that no fleet's part starts at the first message
		for _, fleet := range fleets {
			publish(t, owner, fmt.Sprint("sg.facts.", fleet, ".web.mine"), 10)
		}
	}
	c := connect(t, s.ca.Issue(t, caName), s.addr(0))
	check(t, c.SplitStreams(t.Context(), fleets))
	for _, fleet := range fleets {
		check(t, c.CreateFleetStreams(t.Context(), fleet, 0, bus.Sizes{Stored: 1 << 30}))
		publish(t, owner, bus.Intake(fmt.Sprint("sg.facts.", fleet, ".db.mine")), 10)
	}
	s.awaitMessages(6, s.running...)
}
