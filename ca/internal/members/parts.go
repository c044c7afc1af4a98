package members

import (
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// PartWatch knows which gateways and bridges run. The zero value is ready for Follow.
type PartWatch struct {
	since atomic.Pointer[time.Time]
	heard store.Index[identity.Name, time.Time]
}

// Follow takes in adverts until stop.
func (w *PartWatch) Follow(records *store.Store) (stop func(), err error) {
	w.since.Store(new(time.Now()))
	bridges, err := records.Conn.HearBridges(bus.Any, records.Roster.ActiveKey, func(fleet string, advert bus.BridgeAdvert, err error) {
		if err == nil {
			w.heard.Set(identity.NewName(identity.Bridge, fleet, advert.Bridge.ID), time.Now(), !advert.Gone)
		}
	})
	if err != nil {
		return func() {}, err
	}
	gateways, err := records.Conn.Subscribe(bus.Gateways, func(m *nats.Msg) {
		// Any gateway could say that another has gone, so only silence counts.
		advert, _ := bus.Decode[bus.GatewayAdvert](m.Data) // one that is unreadable names no member
		if name := identity.NewName(identity.Gateway, "", advert.ID); records.Roster.ActiveKey(name) != nil {
			w.heard.Set(name, time.Now(), true)
		}
	})
	return func() { // they end with the connection at the latest
		_ = bridges.Unsubscribe()
		_ = gateways.Unsubscribe()
	}, err
}

// MayRun returns a test that holds for now. It is true of every part until each has had time to speak.
func (w *PartWatch) MayRun() func(identity.Name) bool {
	heard, since := w.heard.All(), w.since.Load()
	for name, when := range heard {
		if time.Since(when) >= bus.AdvertLife {
			w.heard.Set(name, when, false)
		}
	}
	isEarly := since == nil || time.Since(*since) < bus.AdvertLife
	return func(name identity.Name) bool { return isEarly || time.Since(heard[name]) < bus.AdvertLife }
}
