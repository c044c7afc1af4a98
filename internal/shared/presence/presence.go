// Package presence works out who is connected from what the gateways report.
// A sighting counts only while the process that made it is heard from, so a
// killed gateway leaves no ghosts and nobody has to clean up after it.
package presence

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// maxKept bounds a minion's gateways, and its connections to one.
const maxKept = 8

// Table is safe for concurrent use. The zero value is ready.
type Table struct {
	mu        sync.Mutex
	gateways  map[string]heard     // by boot
	lastWord  map[string]time.Time // by boot: the stream's time of its last advert
	started   map[string]time.Time // by gateway: when its newest process started
	sightings map[identity.Name]map[string]bus.Sighting
}

type heard struct {
	advert bus.GatewayAdvert
	at     time.Time
}

func (h heard) alive() bool { return !h.advert.Gone && time.Since(h.at) < bus.AdvertLife }

// Hear takes in a gateway's advert as it arrives.
func (t *Table) Hear(data []byte) {
	advert, err := bus.Decode[bus.GatewayAdvert](data)
	if err != nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.gateways == nil {
		t.gateways = map[string]heard{}
	}
	for boot, h := range t.gateways {
		if !h.alive() || h.advert.ID == advert.ID {
			delete(t.gateways, boot)
		}
	}
	t.gateways[advert.Boot] = heard{advert, time.Now()}
}

// Gateways returns the live gateways, by id.
func (t *Table) Gateways() []bus.GatewayAdvert {
	t.mu.Lock()
	defer t.mu.Unlock()
	var live []bus.GatewayAdvert
	for _, h := range t.gateways {
		if h.alive() {
			live = append(live, h.advert)
		}
	}
	slices.SortFunc(live, func(a, b bus.GatewayAdvert) int { return cmp.Compare(a.ID, b.ID) })
	return live
}

// Connections counts a fleet's at all gateways but the process except. Those of a gateway that is not ready are on their way
// to another, and do not count.
func (t *Table) Connections(fleet, except string) (n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for boot, h := range t.gateways {
		if boot != except && h.alive() && h.advert.Ready {
			n += int(min(h.advert.ByFleet[fleet], math.MaxInt32))
		}
	}
	return n
}

// Read takes in a message of the presence stream.
func (t *Table) Read(m bus.Stored) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sightings == nil {
		t.sightings = map[identity.Name]map[string]bus.Sighting{}
		t.lastWord = map[string]time.Time{}
		t.started = map[string]time.Time{}
	}
	if bus.FleetOf(m.Subject) == identity.NoFleet {
		if advert, err := bus.Decode[bus.GatewayAdvert](m.Data); err == nil {
			t.lastWord[advert.Boot] = m.Time
			t.started[advert.ID] = advert.Started
		}
		return
	}
	s, err := bus.Decode[bus.Sighting](m.Data)
	if err != nil || len(s.Connections) == 0 || len(s.Connections) > maxKept {
		return
	}
	name := identity.Name{Role: identity.Minion, Fleet: bus.FleetOf(m.Subject), ID: record.Untoken(bus.Part(m.Subject, 3))}
	if t.sightings[name] == nil {
		t.sightings[name] = map[string]bus.Sighting{}
	}
	all, gateway := t.sightings[name], record.Untoken(bus.Part(m.Subject, 4))
	delete(all, gateway)
	if len(all) >= maxKept { // gateways come and go
		delete(all, slices.MinFunc(slices.Collect(maps.Keys(all)), func(a, b string) int {
			return all[a].Connections[0].Since.Compare(all[b].Connections[0].Since)
		}))
	}
	all[gateway] = s
}

// Forget drops what is known of one minion.
func (t *Table) Forget(name identity.Name) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.sightings, name)
}

// Minion is one minion's presence. The Connection is the newest of those that get jobs.
type Minion struct {
	bus.Connection
	Connected bool
	Gateway   string
	LastSeen  time.Time // zero if it never connected
	AwayBy    time.Time // it has surely had no connection since; later than LastSeen if its gateway died
	Why       string    // it left
	Clones    []string  // the addresses of all hosts, if more than one uses the identity
	Refused   time.Time // when it last came while it was suspended
}

// Of returns the presence of one minion.
func (t *Table) Of(name identity.Name) Minion {
	t.mu.Lock()
	defer t.mu.Unlock()
	var best Minion
	var refused time.Time
	instances, cloned := map[string]string{}, false
	for gateway, s := range t.sightings[name] {
		if s.Refused && s.Left.After(refused) {
			refused = s.Left
		}
		for _, c := range s.Connections {
			m := Minion{Connection: c, Gateway: gateway, LastSeen: s.Left, AwayBy: s.Left, Why: s.Why}
			switch {
			case !s.Left.IsZero():
			case t.gateways[s.Boot].alive():
				m.Connected, m.LastSeen, m.AwayBy = true, time.Now(), time.Now()
				instances[c.Instance], cloned = c.Address, cloned || c.Cloned
			default:
				m.AwayBy = t.deadBy(gateway, s.Boot)
				m.LastSeen, m.Why = cmp.Or(t.lastWord[s.Boot], c.Since), "its gateway stopped without notice"
			}
			if m.outranks(best) {
				best = m
			}
		}
	}
	best.Refused = refused
	if cloned && len(instances) > 1 {
		for _, address := range instances {
			best.Clones = append(best.Clones, address)
		}
		slices.Sort(best.Clones)
	}
	return best
}

func (m Minion) outranks(other Minion) bool {
	switch {
	case m.Connected != other.Connected:
		return m.Connected
	case m.Connected && m.Standby != other.Standby:
		return other.Standby
	}
	return !m.Since.Before(other.Since)
}

// deadBy returns when a gateway's process had surely stopped. The stream keeps only a gateway's newest advert,
// so the last word of a process that was replaced may be unknown.
func (t *Table) deadBy(gateway, boot string) time.Time {
	if lastWord, ok := t.lastWord[boot]; ok {
		return lastWord.Add(bus.AdvertLife)
	}
	return cmp.Or(t.started[gateway], time.Now())
}
