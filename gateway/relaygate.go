package gateway

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/saltgate/saltgate/internal/base/fault"
)

const (
	relayRate = 200
	// maxRelays keeps unknown callers from using up the CA's connections, which an admin needs to revoke.
	maxRelays = 128
	// An address is modest for its first few relays in each period.
	modestRelays = 20
	modestPeriod = 10 * time.Second
	maxAddresses = 10_000
)

// relayGate bounds the relays to the CA. A gateway cannot tell whose they are, and a whole site may be behind one
// address, so none has a limit of its own. But modest addresses have a lane that the others cannot crowd.
type relayGate struct {
	common, modest lane

	mu     sync.Mutex
	counts map[netip.Addr]int
	since  time.Time
}

type lane struct {
	rate   *rate.Limiter
	places chan struct{}
}

func newRelayGate() *relayGate {
	newLane := func(part int) lane {
		return lane{rate.NewLimiter(rate.Limit(relayRate/part), 10*relayRate/part), make(chan struct{}, maxRelays/part)}
	}
	return &relayGate{common: newLane(1), modest: newLane(4), counts: map[netip.Addr]int{}}
}

// note counts a relay, and reports whether its address is still modest.
func (g *relayGate) note(from netip.Addr) (isModest bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Since(g.since) > modestPeriod {
		g.since = time.Now()
		clear(g.counts)
	}
	if g.counts[from] == 0 && len(g.counts) >= maxAddresses {
		return false
	}
	g.counts[from]++
	return g.counts[from] <= modestRelays
}

// enter waits for a place, which leave gives up.
func (g *relayGate) enter(ctx context.Context, from netip.Addr) (leave func(), err error) {
	var common, modest chan struct{} // nil for a lane that is closed to this relay
	if isAllowed := g.common.rate.Allow(); isAllowed {
		common = g.common.places
	}
	if isAllowed := g.note(from) && g.modest.rate.Allow(); isAllowed {
		modest = g.modest.places
	}
	if common == nil && modest == nil {
		return nil, fault.New("it is tried again by itself", "more than %d enrolments and renewals a second", relayRate)
	}
	select {
	case common <- struct{}{}:
		return func() { <-common }, nil
	case modest <- struct{}{}:
		return func() { <-modest }, nil
	case <-ctx.Done():
		return nil, fault.New("it is tried again by itself", "%d others held the way to the CA", maxRelays)
	}
}
