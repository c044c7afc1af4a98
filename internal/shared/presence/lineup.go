package presence

import (
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
)

// Lineup differs from an earlier one if any gateway has come or gone since, however briefly.
type Lineup struct{ arrivals, live int }

// AffectedSince returns the lineup of now, and the minions whose presence may have changed since an earlier one because
// a gateway has come or gone. No sighting tells of that, as a gateway that dies writes nothing.
func (t *Table) AffectedSince(before Lineup) (lineup Lineup, affected []identity.Name) {
	t.mu.Lock()
	defer t.mu.Unlock()
	lineup.arrivals = t.arrivals
	steady := map[string]bool{} // the boots that have been alive all the while
	now := time.Now()
	for boot, h := range t.gateways {
		if h.aliveAt(now) {
			lineup.live++
			steady[boot] = h.arrival <= before.arrivals
		}
	}
	if lineup == before {
		return lineup, nil
	}
	isAffected := func(s sighting) bool { return s.Left.IsZero() && !steady[s.Boot] }
	for name, sightings := range t.sightings.All() {
		if slices.ContainsFunc(sightings, isAffected) {
			affected = append(affected, name)
		}
	}
	return lineup, affected
}
