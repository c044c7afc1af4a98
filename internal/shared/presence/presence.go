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
	"unique"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/shrink"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	// maxKept bounds a minion's gateways, and its connections to one.
	maxKept = 8
	// maxBoots bounds the gateways' processes that are remembered, as a gateway could make any number up.
	maxBoots = 10_000
)

func decodeAdvert(data []byte) (advert bus.GatewayAdvert, ok bool) {
	advert, err := bus.Decode[bus.GatewayAdvert](data)
	return advert, err == nil && len(advert.ID) <= 255 && len(advert.Boot) <= 64
}

// Table is safe for concurrent use. The zero value is ready.
type Table struct {
	mu        sync.Mutex
	gateways  map[string]heard     // by boot
	lastWord  map[string]time.Time // by boot: the stream's time of its last advert
	started   map[string]time.Time // by gateway: when its newest process started
	stored    time.Time            // when the stream last gave a new advert
	sightings shrink.Map[identity.Name, []sighting]
	unknown   unknownNames
	arrivals  int // of gateways, new or back from a silence
}

// sighting is one gateway's.
type sighting struct {
	gateway string
	bus.Sighting
}

type heard struct {
	advert  bus.GatewayAdvert
	at      time.Time
	arrival int // the table's arrivals when it last came
}

func (h heard) alive() bool { return h.aliveAt(time.Now()) }

func (h heard) aliveAt(now time.Time) bool { return !h.advert.Gone && now.Sub(h.at) < bus.AdvertLife }

// Hear takes in a gateway's advert as it arrives.
func (t *Table) Hear(data []byte) {
	advert, ok := decodeAdvert(data)
	if !ok {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.gateways == nil {
		t.gateways = map[string]heard{}
	}
	arrival := t.gateways[advert.Boot].arrival
	if !t.gateways[advert.Boot].alive() {
		t.arrivals++
		arrival = t.arrivals
	}
	for boot, h := range t.gateways {
		if !h.alive() || h.advert.ID == advert.ID {
			delete(t.gateways, boot)
		}
	}
	t.gateways[advert.Boot] = heard{advert, time.Now(), arrival}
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

// Read takes in a message of a presence stream, and returns the minion that it is about, if any. A sighting may come just
// ahead of its minion's entry on the roster, or be made up. So only the latest are kept of those that are not known.
func (t *Table) Read(m bus.Stored, isKnown func(identity.Name) bool) identity.Name {
	if bus.FleetOf(m.Subject) == identity.NoFleet {
		t.readAdvert(m)
		return identity.Name{}
	}
	s, err := bus.Decode[bus.Sighting](m.Data)
	if err != nil || len(s.Connections) == 0 || len(s.Connections) > maxKept {
		return identity.Name{}
	}
	name := identity.Name{Role: identity.Minion, Fleet: shared(bus.FleetOf(m.Subject)), ID: record.Untoken(bus.Part(m.Subject, 3))}
	t.put(name, compact(record.Untoken(bus.Part(m.Subject, 4)), s))
	if isKnown(name) {
		return name
	}
	evicted, isFull := t.unknown.add(name)
	if isFull && !isKnown(evicted) {
		t.Forget(evicted)
	}
	return name
}

func (t *Table) readAdvert(m bus.Stored) {
	advert, ok := decodeAdvert(m.Data)
	if !ok {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lastWord == nil || len(t.lastWord)+len(t.started) > maxBoots {
		t.lastWord, t.started = map[string]time.Time{}, map[string]time.Time{}
	}
	if !t.lastWord[advert.Boot].Equal(m.Time) {
		t.stored = time.Now()
	}
	t.lastWord[advert.Boot], t.started[advert.ID] = m.Time, advert.Started
}

// LastStored returns when the stream last gave a new advert of any gateway. As they come all the time, that shows whether
// NATS can store anything.
func (t *Table) LastStored() time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.stored
}

// shared returns the one copy of a text that most minions have in common.
func shared(text string) string { return unique.Make(text).Value() }

func compact(gateway string, s bus.Sighting) sighting {
	s.Boot, s.Why = shared(s.Boot), shared(s.Why)
	for i, c := range s.Connections {
		s.Connections[i].Software, s.Connections[i].Salt = shared(c.Software), shared(c.Salt)
	}
	return sighting{shared(gateway), s}
}

func (t *Table) put(name identity.Name, s sighting) {
	t.mu.Lock()
	defer t.mu.Unlock()
	others := slices.DeleteFunc(t.sightings.Get(name), func(old sighting) bool { return old.gateway == s.gateway })
	if len(others) >= maxKept { // gateways come and go
		slices.SortFunc(others, func(a, b sighting) int { return b.Connections[0].Since.Compare(a.Connections[0].Since) })
		others = others[:maxKept-1]
	}
	t.sightings.Put(name, append(others, s))
}

// Forget drops what is known of one minion.
func (t *Table) Forget(name identity.Name) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sightings.Delete(name, cloneSightings)
}

func cloneSightings(name identity.Name, old []sighting) (identity.Name, []sighting) {
	copied := slices.Clone(old)
	for i := range copied {
		copied[i].Connections = slices.Clone(old[i].Connections)
	}
	return name, copied
}

// Minion is one minion's presence. The Connection is the newest of those that get jobs.
type Minion struct {
	bus.Connection
	Connected bool
	Gateway   string
	LastSeen  time.Time   // zero if it never connected
	AwayBy    time.Time   // it has surely had no connection since; later than LastSeen if its gateway died
	Why       string      // it left
	Cause     fault.Cause // of that, if it is known
	Clones    []string    // the addresses of all hosts, if more than one uses the identity
	Refused   time.Time   // when it last came while it was suspended
}

// Of returns the presence of one minion.
func (t *Table) Of(name identity.Name) Minion {
	t.mu.Lock()
	defer t.mu.Unlock()
	var best Minion
	var refused time.Time
	cloned := false
	now := time.Now()
	for _, s := range t.sightings.Get(name) {
		if s.Refused && s.Left.After(refused) {
			refused = s.Left
		}
		for _, c := range s.Connections {
			m := Minion{Connection: c, Gateway: s.gateway, LastSeen: s.Left, AwayBy: s.Left, Why: s.Why, Cause: s.Cause}
			switch {
			case !s.Left.IsZero():
			case t.gateways[s.Boot].aliveAt(now):
				m.Connected, m.LastSeen, m.AwayBy = true, now, now
				cloned = cloned || c.Cloned
			default:
				m.AwayBy = t.deadBy(s.gateway, s.Boot)
				m.LastSeen, m.Why = cmp.Or(t.lastWord[s.Boot], c.Since), "its gateway stopped without notice"
			}
			if m.outranks(best) {
				best = m
			}
		}
	}
	best.Refused = refused
	if cloned {
		best.Clones = t.clonesOf(name, now)
	}
	return best
}

// clonesOf returns the addresses of the hosts that are connected under a name, if there are several.
func (t *Table) clonesOf(name identity.Name, now time.Time) []string {
	instances := map[string]string{}
	for _, s := range t.sightings.Get(name) {
		if !s.Left.IsZero() || !t.gateways[s.Boot].aliveAt(now) {
			continue
		}
		for _, c := range s.Connections {
			instances[c.Instance] = c.Address
		}
	}
	if len(instances) < 2 {
		return nil
	}
	return slices.Sorted(maps.Values(instances))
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
