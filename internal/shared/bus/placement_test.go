package bus_test

import (
	"errors"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/saltgate/saltgate/internal/shared/bus"
)

func TestAReaderDoesNotMoveIntoAStreamThatWasMadeAnew(t *testing.T) {
	r := newRig(t)
	reader := bus.Reader{Stream: bus.PrivateStream, Filter: "sg.ca.>", After: 3}
	check(t, r.MoveAfter(t.Context(), reader, func() {}))
	err := r.MoveAfter(t.Context(), reader, func() {
		_, err := r.RequestWithContext(t.Context(), "$JS.API.STREAM.DELETE."+string(bus.PrivateStream), nil)
		check(t, err)
		check(t, r.CreateStreams(t.Context(), 0))
	})
	if !errors.Is(err, jetstream.ErrConsumerNotFound) {
		t.Errorf("the move, which would skip the new stream's first messages, gave %v", err)
	}
}
