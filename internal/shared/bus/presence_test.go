package bus_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

func TestPresenceThatWaitsForTheDiskIsMovedWhole(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	js, err := jetstream.New(r.Conn.Conn)
	check(t, err)
	stream, err := js.Stream(ctx, string(bus.PresenceStream))
	check(t, err)
	released := stream.CachedInfo().Config
	released.PersistMode = jetstream.DefaultPersistMode
	check(t, js.DeleteStream(ctx, released.Name))
	_, err = js.CreateStream(ctx, released)
	check(t, err)

	gateway := r.as(identity.Gateway)
	const before, during = 50, 200
	store := func(i int) error {
		return gateway.Store(ctx, bus.Presence("default", fmt.Sprint(i), "gw"), []byte("seen"))
	}
	for i := range before {
		check(t, store(i))
	}
	var writer errgroup.Group
	writer.SetLimit(1)
	writer.Go(func() (err error) {
		for i := range during {
			err = errors.Join(err, store(before+i))
		}
		return err
	})
	check(t, r.CreateStreams(ctx, 0))
	check(t, writer.Wait())

	info, err := stream.Info(ctx)
	check(t, err)
	if info.Config.PersistMode != jetstream.AsyncPersistMode || info.State.Msgs != before+during {
		t.Errorf("the stream is %v, with %d messages", info.Config.PersistMode, info.State.Msgs)
	}
}
