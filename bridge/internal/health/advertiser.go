package health

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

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
	advert.Time = time.Now()
	advert.Gone = a.Monitor.isGone()
	advert.Bridge.Up = state.Up
	advert.Bridge.Ready = state.Why == nil
	if state.Why != nil {
		advert.Why = state.Why.Error()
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
	var last bus.BridgeAdvert
	for ctx.Err() == nil {
		changed := a.Monitor.changed.Next()
		now, state := a.advert()
		if now.Bridge != last.Bridge || now.Why != last.Why || now.Leaving != last.Leaving || now.Time.Sub(last.Time) >= bus.AdvertEvery {
			a.Send()
			if now.Bridge.Ready != last.Bridge.Ready || now.Why != last.Why {
				a.logChange(ctx, state.Why)
			}
			last = now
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
