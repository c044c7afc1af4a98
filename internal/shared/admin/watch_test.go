package admin

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/natsd/natsdtest"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

// Few sightings are kept of minions that are not on the roster, so a large fleet would seem mostly away.
func TestPresenceIsReadOnlyOnceTheRosterIsWhole(t *testing.T) {
	nats := natsdtest.Start(t)
	if err := nats.AsCA.CreateGatewayStream(t.Context(), 0); err != nil {
		t.Fatal(err)
	}
	var asked atomic.Int64
	var isWhole atomic.Bool
	w := NewWatch(Source{
		Roster:    roster.New(nats.CA.Trust),
		HasRoster: func() bool { asked.Add(1); return isWhole.Load() },
		CallCA:    func(context.Context) error { return nil },
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	conn, watching := nats.Connect(identity.Admin), task.NewGroup(ctx)
	defer watching.Stop()
	watching.Go(func(ctx context.Context) { _ = w.Run(ctx, conn) })

	retry.Until(ctx, time.Millisecond, func() bool { return asked.Load() > 10 })
	if w.HasPresence(identity.NoFleet) {
		t.Error("presence was read before the roster")
	}
	isWhole.Store(true)
	retry.Until(ctx, time.Millisecond, func() bool { return w.HasPresence(identity.NoFleet) })
	if !w.HasPresence(identity.NoFleet) {
		t.Error("presence is never read")
	}
}
