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
)

// share is how many of some are well.
type share struct{ Good, All int }

func (s *share) add(good bool) {
	s.All++
	if good {
		s.Good++
	}
}

// Health is a class of the style sheet.
func (s share) Health() string {
	switch s.Good {
	case s.All:
		return "good"
	case 0:
		return "bad"
	}
	return "fair"
}

type region struct {
	Name     string
	Gateways []admin.Gateway
	Bridges  []admin.Bridge
}

type expiries struct {
	caapi.Expiries
	Problem string
}

type overview struct {
	Minions, Gateways, Masters share
	Connections                int
	Chart                      chart
	Regions                    []*region
	Jobs                       []tallied
	Expiries                   expiries
}

func connections(s admin.Status) (n int) {
	for _, g := range s.Gateways {
		n += g.Connections
	}
	return n
}

func (p *Page) showOverview(w http.ResponseWriter, r *http.Request) {
	status := p.source.Status()
	o := overview{Connections: connections(status), Chart: p.history.draw(), Regions: regions(status)}
	for _, m := range p.allMinions() {
		if m.State != "revoked" && m.State != "suspended" {
			o.Minions.add(m.State == "connected")
		}
	}
	for _, g := range status.Gateways {
		o.Gateways.add(g.Ready)
	}
	for _, b := range status.Bridges {
		o.Masters.add(b.Ready)
	}
	// Other readers share the answers, so they do not end with this one.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), patience)
	defer cancel()
	o.Jobs = p.verdicts.recent(ctx, p.source)
	o.Expiries = p.expiries.get(15*time.Second, func() (e expiries) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience) // slow verdicts are not the CA's fault
		defer cancel()
		var err error
		e.Expiries, err = p.source.Expiries(ctx)
		if err != nil {
			e.Problem = err.Error()
		}
		return e
	})
	show(p, w, http.StatusOK, "overview", "Overview", o)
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
