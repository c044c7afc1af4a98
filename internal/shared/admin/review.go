package admin

import (
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/health"
	"github.com/saltgate/saltgate/internal/shared/presence"
)

// quotaTime is how long a fleet counts as being at a quota after a refusal.
const quotaTime = 20 * time.Second

// review is the last answers of package health, with the times at which they began. It is not safe for concurrent use.
type review struct {
	feed   *feed
	events *EventLog
	ways   *ways

	lineup   presence.Lineup
	centre   health.Health
	gateways map[string]health.Health
	fleets   map[string]*fleetReview
}

type fleetReview struct {
	health  health.Health
	path    health.Health
	masters map[string]health.Health
	census  census
}

// update judges the centre, and one fleet or all.
func (r *review) update(only string) {
	r.noteLineup()
	facts := r.feed.centre()
	r.centre = r.note(Event{}, r.centre, facts.Judge())
	if facts.Blind == nil {
		r.updateGateways(facts.Gateways)
	}
	masters := map[string][]health.Master{}
	for _, m := range r.feed.masters(only) {
		masters[m.Member.Name.Fleet] = append(masters[m.Member.Name.Fleet], m)
	}
	served := r.feed.served(only)
	for _, fleet := range served {
		r.updateFleet(fleet, masters[fleet])
	}
	for fleet := range r.fleets {
		if _, isServed := slices.BinarySearch(served, fleet); !isServed && only == "" {
			delete(r.fleets, fleet)
			r.events.forget(fleet)
			r.feed.changes.take(fleet)
		}
	}
}

// noteLineup has those minions judged again whose gateway has come or gone.
func (r *review) noteLineup() {
	var affected []identity.Name
	r.lineup, affected = r.feed.presence.AffectedSince(r.lineup)
	for _, name := range affected {
		if r.feed.roster.Has(name) {
			r.feed.changes.note(name)
		}
	}
}

// note tells of a change, and returns the new answer with its time.
func (r *review) note(about Event, before, now health.Health) health.Health {
	isPassing := now.State == health.Unknown && now.Cause == ""
	if now.Differs(before) && !isPassing {
		about.Kind, about.State, about.Cause, about.Text = HealthChanged, now.State, now.Cause, describe(now)
		r.events.add(about)
	}
	return now.After(before)
}

func (r *review) updateGateways(all []health.Gateway) {
	now := map[string]health.Health{}
	for _, g := range all {
		id := g.Member.Name.ID
		now[id] = r.note(Event{Role: identity.Gateway, ID: id}, r.gateways[id], health.OfGateway(g))
	}
	r.gateways = now
}

func (r *review) updateFleet(name string, masters []health.Master) {
	if r.fleets[name] == nil {
		r.fleets[name] = &fleetReview{census: census{fleet: name, feed: r.feed, events: r.events}}
	}
	f := r.fleets[name]
	if why := r.feed.whyBlindToOne(name); why != nil {
		unseen := health.Of(health.Unknown, why)
		if !r.centre.WouldRun() {
			unseen = r.centre
		}
		f.health = r.note(Event{Fleet: name}, f.health, unseen)
		f.path = f.health
		return
	}
	f.census.update()
	r.updateMasters(name, f, masters)
	facts := r.factsOf(name, f, masters)
	f.path = facts.Path().After(f.path)
	f.health = r.note(Event{Fleet: name}, f.health, facts.Judge())
}

func (r *review) updateMasters(fleet string, f *fleetReview, masters []health.Master) {
	now := map[string]health.Health{}
	hasSurvivor := slices.ContainsFunc(masters, func(m health.Master) bool { return m.IsRunning() && m.Advert.Bridge.Ready })
	for _, m := range masters {
		about := Event{Fleet: fleet, Role: identity.Bridge, ID: m.Member.Name.ID}
		before, h := f.masters[about.ID], health.OfMaster(m)
		now[about.ID] = r.note(about, before, h)
		if before.WouldRun() && !h.WouldRun() && hasSurvivor {
			about.Kind, about.Cause, about.Text = Failover, h.Cause, "its minions' returns and requests go to the other masters"
			r.events.add(about)
		}
	}
	f.masters = now
}

func (r *review) factsOf(name string, f *fleetReview, masters []health.Master) health.Fleet {
	facts := health.Fleet{
		Manifest: r.feed.roster.Manifest(name).Value, Centre: r.centre, Masters: masters,
		Minions: f.census.counts, Suspended: f.census.suspended, Clone: f.census.example(fault.Cloned),
		OverQuota: r.feed.refusals.since(identity.Name{Fleet: name}, time.Now().Add(-quotaTime)),
	}
	if facts.Minions.Connected > 0 {
		r.ways.inUse(facts.Manifest.URLs)
	}
	if !facts.Minions.IsAlarming() {
		return facts
	}
	facts.Commonest = f.census.example(f.census.commonestCause())
	if facts.Commonest.Cause == fault.Disconnected {
		r.ways.suspect(facts.Manifest.URLs)
		facts.Way = r.feed.adverts.whyBroken(facts.Manifest.URLs)
	}
	return facts
}
