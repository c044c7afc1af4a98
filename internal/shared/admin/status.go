package admin

import (
	"cmp"
	"math"

	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/health"
)

// maxListed bounds the minions of one fleet in a Status.
const maxListed = 10

// Status is the health of an installation, or of one fleet and the centre.
type Status struct {
	Health   health.Health `json:"health" jsonschema:"The worst of the centre and the fleets that are in use."`
	Centre   health.Health `json:"centre" jsonschema:"Of what all fleets share: the CA, NATS and the gateways."`
	Fleets   []Fleet       `json:"fleets"`
	Gateways []Gateway     `json:"gateways"`
	Bridges  []Bridge      `json:"bridges"`
}

// Unseen is the status of an installation that cannot be asked.
func Unseen(why error) Status {
	unknown := health.Of(health.Unknown, why)
	return Status{unknown, unknown, []Fleet{}, []Gateway{}, []Bridge{}}
}

// Masters counts those of one fleet.
func (s Status) Masters(fleet string) (counts health.Census) {
	for _, b := range s.Bridges {
		if b.Fleet == fleet {
			counts.Add(b.Health.State, 1)
		}
	}
	return counts
}

// Fleet is one fleet's health.
type Fleet struct {
	Name       string        `json:"name"`
	Health     health.Health `json:"health"`
	Path       health.Health `json:"path" jsonschema:"Whether a job would get from any master to a gateway."`
	Minions    health.Census `json:"minions"`
	Unwell     []Minion      `json:"unwell" jsonschema:"The first ten minions that have a trouble of their own."`
	MoreUnwell int           `json:"more_unwell,omitempty" jsonschema:"How many others have one."`
}

// Part is what gateways and bridges both report.
type Part struct {
	ID       string            `json:"id"`
	Running  bool              `json:"running"`
	Ready    bool              `json:"ready"`
	Region   string            `json:"region,omitempty"`
	Software string            `json:"software,omitempty"`
	Counters map[string]uint64 `json:"counters,omitempty"`
	Health   health.Health     `json:"health"`
}

// State is ready, not ready or not running.
func (p Part) State() string {
	switch {
	case p.Ready:
		return "ready"
	case p.Running:
		return "not ready"
	}
	return "not running"
}

// Gateway is one gateway's state.
type Gateway struct {
	Part
	Connections int `json:"connections"`
}

// Bridge is one bridge's state, and its master's.
type Bridge struct {
	Part
	Fleet    string `json:"fleet"`
	MasterUp bool   `json:"master_up"`
	Warm     bool   `json:"warm"`
	Why      string `json:"why,omitempty"`    // it is not ready
	Notice   string `json:"notice,omitempty"` // what an operator should do, though it is ready

	Files bus.Survey `json:"files" jsonschema:"What its master served at the last look."`
}

// Note is what a person should know of the bridge.
func (b Bridge) Note() string {
	return cmp.Or(b.Health.Why, b.Notice)
}

// Status judges one fleet, or all. What it cannot see now is unknown.
func (w *Watch) Status(fleet string) Status {
	w.mu.Lock()
	defer w.mu.Unlock()
	r := &w.review
	r.update(fleet)
	s := Status{Centre: r.centre, Fleets: []Fleet{}, Gateways: r.showGateways(fleet), Bridges: r.showBridges(fleet)}
	all := map[string]health.Health{}
	for _, name := range w.feed.served(fleet) {
		if f := r.fleets[name]; f != nil { // or it has been made this moment
			all[name] = f.health
			s.Fleets = append(s.Fleets, f.show(name))
		}
	}
	s.Health = health.Overall(r.centre, all)
	return s
}

func (f *fleetReview) show(name string) Fleet {
	shown := Fleet{Name: name, Health: f.health, Path: f.path, Minions: f.census.counts.Behind(f.path), Unwell: []Minion{}}
	if f.path.State == health.Unknown {
		return shown
	}
	for id := range f.census.unwell() {
		if len(shown.Unwell) == maxListed {
			break
		}
		member := f.census.feed.roster.Member(f.census.name(id))
		shown.Unwell = append(shown.Unwell, f.census.feed.showMinion(member, health.Worst()))
	}
	shown.MoreUnwell = f.census.counts.All() - f.census.counts.Well - len(shown.Unwell)
	return shown
}

// orUnknown returns a part's last health, if that is of now.
func (r *review) orUnknown(last health.Health) health.Health {
	if why := r.feed.whyBlind(); why != nil || last.State == "" {
		return health.Of(health.Unknown, cmp.Or(why, errCatchingUp))
	}
	return last
}

// showGateways shows one fleet only its own connections, and no counters, as those would tell it of the others.
func (r *review) showGateways(fleet string) []Gateway {
	all := []Gateway{}
	for _, g := range r.feed.gateways() {
		id, a := g.Member.Name.ID, g.Advert
		shown := Gateway{Part: Part{ID: id}}
		if g.IsRunning() {
			shown = Gateway{Part{ID: id, Running: true, Ready: a.Ready, Region: a.Region, Software: a.Software, Counters: a.Counters}, a.Connections}
		}
		if g.IsRunning() && fleet != "" {
			shown.Connections, shown.Counters = int(min(a.ByFleet[fleet], math.MaxInt32)), nil
		}
		shown.Health = r.orUnknown(r.gateways[id])
		all = append(all, shown)
	}
	return all
}

func (r *review) showBridges(fleet string) []Bridge {
	all := []Bridge{}
	for _, m := range r.feed.masters(fleet) {
		name, a := m.Member.Name, m.Advert
		if !m.IsRunning() {
			a = bus.BridgeAdvert{}
		}
		var last health.Health
		if f := r.fleets[name.Fleet]; f != nil {
			last = f.masters[name.ID]
		}
		part := Part{name.ID, m.IsRunning(), a.Bridge.Ready, a.Bridge.Region, a.Software, a.Counters, r.orUnknown(last)}
		all = append(all, Bridge{part, name.Fleet, a.Bridge.Up, a.Bridge.Warm, a.Why, a.Notice, a.Survey})
	}
	return all
}
