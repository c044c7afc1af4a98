package gateway

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	// shedAfter outlasts the loss of one NATS node, which is no reason to move.
	shedAfter = 12 * time.Second
	// peerWait is how long other gateways have to answer a roll call.
	peerWait = time.Second
)

var (
	errDraining = fault.NoGateway.New("another gateway takes over", "the gateway is shutting down")
	errCutOff   = fault.GatewayNATS.New("see the gateway's log", "the gateway cannot reach NATS")
)

type health struct {
	roster         atomic.Bool // the stream has been read to its end
	draining, gone atomic.Bool
	rollCalls      *rate.Limiter
}

// whyNotReady reports why the gateway should not be given a connection.
func (g *gateway) whyNotReady() error {
	switch {
	case g.health.draining.Load():
		return errDraining
	case !g.health.roster.Load() || !g.conn.IsConnected():
		return errCutOff
	}
	self := g.Identity.Current()
	if now := time.Now(); now.After(self.Chain[0].NotAfter) {
		return fault.NoGateway.New("start `ca`, or set the clock", "the gateway's certificate has expired")
	}
	if err := g.roster.Member(self.Name).Admit(self.Name, seal.PublicKeyOf(self.Key.Public())); err != nil {
		return fault.NoGateway.New(fault.Hint(err), "%s", err.Error()) // a shim must not take the cause for its own
	}
	return nil
}

func (g *gateway) watchHealth() {
	var advertised, sighted time.Time
	isReady, lastReady, first := false, time.Now(), true
	retry.Every(g.life, 100*time.Millisecond, func() {
		why := g.whyNotReady()
		changed := isReady != (why == nil)
		isReady = why == nil
		if isReady {
			lastReady = time.Now()
		}
		if changed || time.Since(advertised) >= bus.AdvertEvery {
			advertised = time.Now()
			g.advertise()
		}
		// NATS may have come back empty, and it drops a sighting that is a month old.
		if isReady && (changed || time.Since(sighted) > 24*time.Hour) {
			sighted = time.Now()
			for _, s := range g.allSessions() {
				g.recordPresence(s, nil)
				g.announce(s)
			}
		}
		if changed && !isReady && !errors.Is(why, errDraining) {
			g.reopenClonesClaims()
		}
		switch {
		case changed && isReady:
			g.Log.Info("gateway is ready")
			_ = g.conn.Publish(bus.RollCall(identity.NoFleet), nil) // or the bridges' next adverts will do
			if first && g.Ready != nil {
				g.Ready()
			}
			first = false
		case errors.Is(why, errDraining):
		case changed:
			g.Log.Warn("gateway is not ready", fault.Attr(why))
		case !isReady && time.Since(lastReady) > shedAfter:
			for _, s := range g.allSessions() {
				s.dismiss(why)
			}
		}
	})
}

// takeRollCall may pass over one, as any bridge can call. The adverts then follow each other closely anyway.
func (g *gateway) takeRollCall(m *nats.Msg) {
	isAllowed := bus.FleetOf(m.Subject) == identity.NoFleet || g.health.rollCalls.Allow()
	if isAllowed {
		g.advertise()
	}
}

func (g *gateway) advertise() {
	why := g.whyNotReady()
	advert := bus.GatewayAdvert{
		ID: g.Identity.Current().Name.ID, Boot: g.boot, Started: g.started, Region: g.Region,
		Ready: why == nil, Gone: g.health.gone.Load(),
	}
	_ = g.conn.Publish(bus.LiveGateways, bus.Encode(advert)) // the next one follows soon
	advert.Software, advert.Counters, advert.Time = g.Software, g.tally.Counts(), time.Now()
	if why != nil {
		advert.Why = wire.ReasonOf(why)
	}
	if errors.Is(why, errDraining) { // to a shim it is one gateway less
		advert.Why.Cause = fault.Draining
	}
	advert.ByFleet, advert.Asked, advert.Requests = bus.Counters{}, bus.Counters{}, bus.Counters{}
	for _, f := range g.allFleets() {
		if n := f.requests.perSecond.Load(); n > 0 {
			advert.Requests[f.name] = n
		}
		if asked := f.asked.Load(); asked > 0 {
			advert.Asked[f.name] = asked
		}
		if n := f.size(); n > 0 {
			advert.Connections += n
			advert.ByFleet[f.name] = uint64(n)
		}
	}
	_ = g.conn.Publish(bus.Intake(bus.Gateway(advert.ID)), bus.Encode(advert))
}

func (g *gateway) connections() (n int) {
	for _, f := range g.allFleets() {
		n += f.size()
	}
	return n
}

// drain asks each shim to connect anew before it lets go, spread over the first
// part of the window so that the other gateways are not stormed.
func (g *gateway) drain() {
	g.health.draining.Store(true)
	g.advertise()
	window, cancel := context.WithTimeout(g.life, g.Drain)
	defer cancel()
	elsewhere := func() bool {
		return slices.ContainsFunc(g.peers.Gateways(), func(a bus.GatewayAdvert) bool { return a.Ready && a.Boot != g.boot })
	}
	sessions := g.allSessions()
	// In a quick roll, the gateway before this one is ready and has yet to say so.
	if len(sessions) > 0 && !elsewhere() {
		_ = g.conn.Publish(bus.RollCall(identity.NoFleet), nil) // or the wait runs out
		asked := time.Now()
		retry.Until(window, 10*time.Millisecond, func() bool { return elsewhere() || time.Since(asked) >= peerWait })
	}
	g.Log.Info("gateway is draining", "connections", len(sessions), "other_gateways", elsewhere())
	start, step := time.Now(), min(g.Drain*2/3/time.Duration(len(sessions)+1), 100*time.Millisecond)
	for i, s := range sessions {
		retry.Sleep(window, time.Until(start.Add(step*time.Duration(i))))
		if !elsewhere() || window.Err() != nil {
			break
		}
		s.send(wire.Frame{Move: wire.ReasonOf(errDraining)})
	}
	retry.Until(window, 20*time.Millisecond, func() bool { return g.connections() == 0 || !elsewhere() })
	for _, s := range g.allSessions() {
		s.dismiss(errDraining)
	}
	last, cancel := context.WithTimeout(g.life, 3*time.Second)
	defer cancel()
	retry.Until(last, 10*time.Millisecond, func() bool {
		hasPresenceToStore := g.sighted.waiting() && g.conn.IsConnected()
		return g.connections() == 0 && !hasPresenceToStore
	})
	g.health.gone.Store(true)
	g.advertise()
	_ = g.conn.FlushTimeout(time.Second) // or its adverts lapse
}
