package health

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// startTime is how long a new bridge waits for its keys and its master before that is worth a warning.
const startTime = 2 * time.Second

// Advertiser tells gateways, peers and admins of the bridge's state. Its fields are set before Run.
type Advertiser struct {
	Monitor  *Monitor
	Conn     *bus.Conn
	Self     identity.Source
	Describe func() bus.BridgeAdvert // gives all that the Monitor does not know
	OnReady  func()
	Log      *slog.Logger
	Tally    *tally.Tally

	sending sync.Mutex // keeps adverts in order
}

func (a *Advertiser) advert() (bus.BridgeAdvert, State) {
	advert := a.Describe()
	state := a.Monitor.State()
	advert.Time, advert.Since = time.Now(), state.Since
	advert.Gone = a.Monitor.isGone()
	advert.Bridge.Up = state.Up
	advert.Bridge.Ready = state.Why == nil
	if state.Why != nil {
		advert.Why, advert.Cause, advert.Hint = state.Why.Error(), fault.CauseOf(state.Why), fault.Hint(state.Why)
	}
	return advert, state
}

// Send advertises now.
func (a *Advertiser) Send() {
	a.sending.Lock()
	defer a.sending.Unlock()
	advert, _ := a.advert()
	self := a.Self()
	data, err := advert.Sign(self.Key)
	if err == nil {
		_ = a.Conn.Publish(bus.Bridges(self.Name.Fleet), data) // the next one follows soon
	}
}

// Run advertises at each change, and at regular times, until ctx ends.
func (a *Advertiser) Run(ctx context.Context) {
	var last, logged bus.BridgeAdvert
	began := time.Now()
	for ctx.Err() == nil {
		changed := a.Monitor.changed.Next()
		now, state := a.advert()
		if now.Bridge != last.Bridge || now.Why != last.Why || now.Leaving != last.Leaving || now.Time.Sub(last.Time) >= bus.AdvertEvery {
			a.Send()
			last = now
		}
		isNews := now.Bridge.Ready != logged.Bridge.Ready || now.Why != logged.Why
		if isNews && (now.Bridge.Ready || time.Since(began) > startTime) {
			a.logChange(ctx, state.Why)
			logged = now
		}
		wake.Within(ctx, changed, 250*time.Millisecond)
	}
}

func (a *Advertiser) logChange(ctx context.Context, why error) {
	switch {
	case why == nil:
		a.Log.Info("bridge is ready")
		if a.OnReady != nil {
			a.OnReady()
		}
	case errors.Is(why, ErrStarting), errors.Is(why, ErrDraining), errors.Is(why, ErrSeeding):
	default:
		a.Tally.NoteError(ctx, "bridge is not ready", why)
	}
}
