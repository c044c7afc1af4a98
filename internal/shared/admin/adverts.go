package admin

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/health"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

const maxReplicas = 32

// adverts keeps the last one of each part. The zero value is ready.
type adverts struct {
	mu       sync.Mutex
	gateways map[identity.Name]health.Gateway
	bridges  map[identity.Name]health.Master
	cas      map[string]heardCA // by boot

	// The gateways have been heard without a break from the first of these to the second.
	firstGateway, lastGateway time.Time
}

type heardCA struct {
	advert bus.CAAdvert
	at     time.Time
}

func put[K comparable, V any](all *map[K]V, key K, value V) {
	if *all == nil {
		*all = map[K]V{}
	}
	(*all)[key] = value
}

func (a *adverts) hearGateway(data []byte, members *roster.Roster) (isMembers bool) {
	advert, _ := bus.Decode[bus.GatewayAdvert](data) // one that is unreadable names no member
	name := identity.NewName(identity.Gateway, "", advert.ID)
	if members.ActiveKey(name) == nil {
		return false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	if now.Sub(a.lastGateway) > bus.AdvertLife {
		a.firstGateway = now
	}
	a.lastGateway = now
	last := a.gateways[name]
	if isReplaced := advert.Gone && last.IsRunning() && last.Advert.Boot != advert.Boot; !isReplaced {
		put(&a.gateways, name, health.Gateway{Advert: advert, Heard: now, Gone: advert.Gone})
	}
	return true
}

func (a *adverts) hearBridge(fleet string, advert bus.BridgeAdvert, err error) {
	if err != nil {
		return
	}
	name := identity.NewName(identity.Bridge, fleet, advert.Bridge.ID)
	a.mu.Lock()
	defer a.mu.Unlock()
	last := a.bridges[name]
	if isReplaced := advert.Gone && last.IsRunning() && last.Advert.Bridge.Boot != advert.Bridge.Boot; !isReplaced {
		put(&a.bridges, name, health.Master{Advert: advert, Heard: time.Now(), Gone: advert.Gone})
	}
}

func (a *adverts) hearCA(data []byte) {
	advert, err := bus.Decode[bus.CAAdvert](data)
	if err != nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, isKnown := a.cas[advert.Boot]; isKnown || len(a.cas) < maxReplicas {
		put(&a.cas, advert.Boot, heardCA{advert, time.Now()})
	}
}

func (a *adverts) forget(name identity.Name) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.gateways, name)
	delete(a.bridges, name)
}

func (a *adverts) runningCAs() (running []bus.CAAdvert) {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.cas, func(_ string, ca heardCA) bool { return ca.advert.Gone || time.Since(ca.at) > bus.AdvertLife })
	for _, ca := range a.cas {
		running = append(running, ca.advert)
	}
	return running
}

// whyBroken returns nil unless a CA has found that one of the URLs leads to no gateway.
func (a *adverts) whyBroken(urls []string) error {
	for _, ca := range a.runningCAs() {
		for _, way := range ca.BrokenWays {
			if slices.Contains(urls, way.URL) {
				return way.Why.Err()
			}
		}
	}
	return nil
}

// gatewaysHeardFor is 0 if none is heard now.
func (a *adverts) gatewaysHeardFor() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Since(a.lastGateway) > bus.AdvertLife {
		return 0
	}
	return a.lastGateway.Sub(a.firstGateway)
}

func (a *adverts) ofGateways(members []record.Member) []health.Gateway {
	a.mu.Lock()
	defer a.mu.Unlock()
	return withAdverts(members, a.gateways)
}

func (a *adverts) ofBridges(members []record.Member) []health.Master {
	a.mu.Lock()
	defer a.mu.Unlock()
	return withAdverts(members, a.bridges)
}

func withAdverts[A bus.GatewayAdvert | bus.BridgeAdvert](members []record.Member, heard map[identity.Name]health.Part[A]) []health.Part[A] {
	parts := make([]health.Part[A], len(members))
	for i, m := range members {
		parts[i] = heard[m.Name]
		parts[i].Member = m
	}
	return parts
}
