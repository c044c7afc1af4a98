package traffic

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/natsd"
)

const (
	// What these count as, in messages. An open connection and a subscription count each second.
	loginCost        = 20
	readerCost       = 10
	connectionCost   = 5
	subscriptionCost = 0.1
	// maxLoginTime is how old a connection can be when it has logged in.
	maxLoginTime = 30 * time.Second
	// maxGap is the longest time between two looks at a connection for which its traffic counts.
	maxGap = 10 * time.Second
)

// book keeps an account for each fleet whose bridges NATS lists. It is safe for concurrent use.
type book struct {
	quotaOf func(fleet string) int

	mu              sync.Mutex
	accounts        map[string]*account
	opened, charged time.Time
	connections     map[string]reading
	gateways        map[string]gatewayReading // by boot
}

// account counts the messages that a fleet's bridges have sent, less those that minions have asked for.
type account struct {
	debt   float64 // less also what the quota allows
	isFoul bool
	recent float64 // of which the older ones fade
}

func (a *account) add(messages float64) {
	a.debt += messages
	a.recent += messages
}

// pass lets time go by. What minions have asked for may be sent later, but what the quota allows is not saved up.
func (a *account) pass(d time.Duration, quota float64) {
	paid := min(max(a.debt, 0), quota*d.Seconds())
	a.debt = max(a.debt-paid, -2*quota*record.Burst.Seconds())
	a.recent = max(a.recent, 0) * math.Exp(-d.Minutes())
}

type reading struct {
	weight uint64
	at     time.Time
}

type gatewayReading struct {
	asked bus.Counters
	at    time.Time
}

func newBook(quotaOf func(fleet string) int) *book {
	return &book{
		quotaOf: quotaOf, opened: time.Now(), accounts: map[string]*account{},
		connections: map[string]reading{}, gateways: map[string]gatewayReading{},
	}
}

func messagesBetween(before, now uint64) float64 {
	return float64(max(before, now)-before) / bus.MessageWeight
}

// credit takes in a gateway's advert.
func (b *book) credit(advert bus.GatewayAdvert) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := b.gateways[advert.Boot].asked
	for fleet, asked := range advert.Asked {
		if a := b.accounts[fleet]; a != nil {
			a.add(-messagesBetween(before[fleet], asked))
		}
	}
	b.gateways[advert.Boot] = gatewayReading{advert.Asked, time.Now()}
	maps.DeleteFunc(b.gateways, func(_ string, g gatewayReading) bool { return time.Since(g.at) > bus.AdvertLife })
}

// chargeReader takes in a request for a consumer. One of a kind that no honest bridge asks for is a flood by itself.
func (b *book) chargeReader(fleet string, isPush bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	a := b.accounts[fleet]
	if a == nil {
		a = &account{}
		b.accounts[fleet] = a // until the next charge, unless the fleet has a bridge
	}
	a.add(readerCost)
	a.isFoul = a.isFoul || isPush
}

// hasHeardAllSince reports whether each gateway that runs has advertised since then.
func (b *book) hasHeardAllSince(when time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, g := range b.gateways {
		if g.at.Before(when) && time.Since(g.at) < bus.AdvertLife {
			return false
		}
	}
	return true
}

// charge takes in one look at the connections.
func (b *book) charge(all []natsd.Traffic) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	elapsed := min(now.Sub(b.charged), maxGap)
	b.charged = now
	listed := map[string]*account{}
	for _, t := range all {
		listed[t.Fleet] = cmp.Or(listed[t.Fleet], b.accounts[t.Fleet], &account{})
		listed[t.Fleet].add(b.costOf(t))
		b.connections[t.Connection] = reading{t.Weight, now}
	}
	for fleet, a := range listed {
		a.pass(elapsed, float64(b.quotaOf(fleet)))
	}
	b.accounts = listed
	maps.DeleteFunc(b.connections, func(_ string, r reading) bool { return now.Sub(r.at) > maxLoginTime })
}

// costOf leaves out what was sent at a time that it does not know.
func (b *book) costOf(t natsd.Traffic) float64 {
	before, wasSeen := b.connections[t.Connection]
	switch {
	case wasSeen && time.Since(before.at) <= maxGap:
		cost := messagesBetween(before.weight, t.Weight)
		if t.IsOpen {
			cost += (connectionCost + subscriptionCost*float64(t.Subscriptions)) * time.Since(before.at).Seconds()
		}
		return cost
	case !wasSeen && t.Age < min(maxLoginTime, time.Since(b.opened)):
		return loginCost + messagesBetween(0, t.Weight)
	}
	return 0
}

// overdrawn returns the fleets that are beyond their burst.
func (b *book) overdrawn() (fleets []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, fleet := range slices.Sorted(maps.Keys(b.accounts)) {
		if a := b.accounts[fleet]; a.isFoul || a.debt > float64(b.quotaOf(fleet))*record.Burst.Seconds() {
			fleets = append(fleets, fleet)
		}
	}
	return fleets
}

func (b *book) forgive(fleet string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accounts[fleet].debt, b.accounts[fleet].isFoul = 0, false
}

// rate returns the messages a second that a fleet's bridges have lately sent unasked.
func (b *book) rate(fleet string) float64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.accounts[fleet] == nil {
		return 0
	}
	return max(b.accounts[fleet].recent, 0) / time.Minute.Seconds()
}
