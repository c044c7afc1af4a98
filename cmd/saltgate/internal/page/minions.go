package page

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

type minion struct{ admin.Minion }

// Shown is its health, unless it is meant to be out.
func (m minion) Shown() string {
	if m.State == "revoked" || m.State == "suspended" {
		return m.State
	}
	return string(m.Health.State)
}

func (m minion) state() string { return m.Shown() }

func (m minion) appendText(text []byte) []byte {
	for _, field := range [...]string{m.ID, m.Fleet, m.State, m.Gateway, m.Address, m.Software, m.Salt, m.Notice, m.RolledBack, m.Health.Why} {
		text = append(append(text, strings.ToLower(field)...), ' ')
	}
	return text
}

type minionList struct {
	list[minion]
	Fleet string
}

func (v *visit) showMinions() {
	all := func(yield func(minion) bool) {
		for m := range v.source.Minions(admin.MinionsRequest{Query: caapi.Query{InFleet: v.fleet()}}) {
			if !yield(minion{m}) {
				return
			}
		}
	}
	show(v, http.StatusOK, "minions", "Minions", minionList{search(all, v.query), v.fleet().Fleet})
}

type minionView struct {
	minion
	Jobs   jobList
	Events []admin.Event
}

func (v *visit) showMinion(ctx context.Context) {
	id := v.query.Get("id")
	var found []admin.Minion
	if id != "" {
		found = slices.Collect(v.source.Minions(admin.MinionsRequest{Query: caapi.Query{InFleet: v.fleet()}, ID: id, All: true}))
	}
	switch {
	case len(found) == 0 && v.cannotSee() != nil:
		v.showUnavailable(v.cannotSee())
		return
	case len(found) != 1:
		v.showMissing(fault.New("look for it among the minions", "there is no minion %.80q, or several fleets have one", id))
		return
	}
	m := found[0]
	jobs, err := v.listJobs(ctx, admin.JobsRequest{Minion: id}, m.Fleet, recentJobs)
	events, _ := v.listEvents(admin.EventsRequest{ID: id}, m.Fleet, 20) // that request has no mistake
	show(v, http.StatusOK, "minion", id, minionView{minion{m}, jobList{Jobs: jobs.Items, Problem: problemOf(err)}, events})
}
