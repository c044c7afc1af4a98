package page

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/health"
)

const (
	maxTroubles = 20
	recentJobs  = 8
)

// fraction is how many of some would run a job.
type fraction struct {
	Good, All int
	State     health.State
}

func fractionOf(c health.Census, isAlarming bool) fraction {
	s := fraction{c.Well + c.Degraded, c.All(), health.Well}
	switch {
	case c.Unknown > 0 || s.All == 0:
		s.State = health.Unknown
	case s.Good == 0:
		s.State = health.Down
	case isAlarming:
		s.State = health.Degraded
	}
	return s
}

// trouble is one thing that is not well.
type trouble struct {
	Kind, Name, Fleet string
	Link              string
	health.Health
}

type region struct {
	Name     string
	Gateways []admin.Gateway
	Bridges  []admin.Bridge
}

type overview struct {
	Troubles     []trouble
	MoreTroubles int

	Minions, Gateways, Masters fraction
	Fleets                     []admin.Fleet
	Connected                  int
	Chart                      chart
	Regions                    []*region
	Jobs                       jobList
	Expiries                   caapi.Expiries
	NoExpiries                 problem
}

func minionsOf(s admin.Status) (all health.Census) {
	for _, f := range s.Fleets {
		all.Connected += f.Minions.Connected
		for _, state := range health.States() {
			all.Add(state, f.Minions.Of(state))
		}
	}
	return all
}

func (v *visit) showOverview(ctx context.Context) {
	s := v.status
	minions := minionsOf(s)
	var gateways, masters health.Census
	for _, g := range s.Gateways {
		gateways.Add(g.Health.State, 1)
	}
	for _, b := range s.Bridges {
		masters.Add(b.Health.State, 1)
	}
	o := overview{
		Minions:  fractionOf(minions, minions.IsAlarming()),
		Gateways: fractionOf(gateways, gateways.Well < gateways.All()), Masters: fractionOf(masters, masters.Well < masters.All()),
		Fleets: s.Fleets, Connected: minions.Connected, Chart: v.history.draw(time.Now()), Regions: regions(s), Jobs: v.recentJobs(ctx),
	}
	o.Troubles, o.MoreTroubles = troublesOf(s)
	var err error
	o.Expiries, err = v.expiries.get("", 15*time.Second, func() (caapi.Expiries, error) { return v.source.Expiries(ctx, fleetOf(v.reader)) })
	o.NoExpiries = problemOf(cmp.Or(v.cannotSee(), err))
	show(v, http.StatusOK, "overview", "Overview", o)
}

func (v *visit) recentJobs(ctx context.Context) jobList {
	page, err := v.recent.get(seesResults(v.reader), 2*time.Second, func() (caapi.Page[admin.Job], error) {
		return v.listJobs(ctx, admin.JobsRequest{}, fleetOf(v.reader), recentJobs)
	})
	return jobList{Jobs: page.Items, Problem: problemOf(err)}
}

// troublesOf lists where something is wrong: the parts first, as their troubles cause the others.
func troublesOf(s admin.Status) (shown []trouble, more int) {
	var all []trouble
	add := func(t trouble) {
		if t.State == health.Degraded || t.State == health.Down {
			all = append(all, t)
		}
	}
	if !slices.ContainsFunc(s.Gateways, func(g admin.Gateway) bool { return g.Health.State != health.Well }) {
		add(trouble{Kind: "centre", Health: s.Centre})
	}
	for _, g := range s.Gateways {
		add(trouble{Kind: "gateway", Name: g.ID, Health: g.Health})
	}
	for _, b := range s.Bridges {
		add(trouble{Kind: "master", Name: b.ID, Fleet: b.Fleet, Health: b.Health})
	}
	for _, f := range s.Fleets {
		if len(s.Fleets) > 1 && s.Centre.WouldRun() { // or the verdict above has said it
			add(trouble{Kind: "fleet", Name: f.Name, Link: link("minions", "fleet", f.Name), Health: f.Health})
		}
	}
	for _, f := range s.Fleets {
		for _, m := range f.Unwell {
			add(trouble{Kind: "minion", Name: m.ID, Fleet: m.Fleet, Link: link("minion", "fleet", m.Fleet, "id", m.ID), Health: m.Health})
		}
		more += f.MoreUnwell
	}
	shown = all[:min(len(all), maxTroubles)]
	return shown, more + len(all) - len(shown)
}

// regions puts last the parts that do not run, as only they could name their region.
func regions(s admin.Status) []*region {
	named, silent := map[string]*region{}, &region{Name: "Not running"}
	of := func(p admin.Part) *region {
		if !p.Running {
			return silent
		}
		if named[p.Region] == nil {
			named[p.Region] = &region{Name: cmp.Or(p.Region, "No region")}
		}
		return named[p.Region]
	}
	for _, g := range s.Gateways {
		r := of(g.Part)
		r.Gateways = append(r.Gateways, g)
	}
	for _, b := range s.Bridges {
		r := of(b.Part)
		r.Bridges = append(r.Bridges, b)
	}
	all := slices.SortedFunc(maps.Values(named), func(a, b *region) int { return cmp.Compare(a.Name, b.Name) })
	if len(silent.Gateways)+len(silent.Bridges) > 0 {
		all = append(all, silent)
	}
	return all
}
