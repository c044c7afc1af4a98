package page

import (
	"context"
	"net/http"
	"slices"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

type minion struct{ admin.Minion }

type summary struct{ admin.Summary }

func (s summary) state() string { return s.Shown }

func (s summary) appendText(text []byte) []byte {
	text = append(text, s.Text...)
	text = append(text, ' ')
	return append(text, s.Why...)
}

type minionList struct {
	list[summary]
	Rows  []minion // those of the list, in full
	Fleet string
}

func (v *visit) showMinions() {
	all := func(yield func(summary) bool) {
		for s := range v.source.Summaries(v.fleet().Fleet) {
			if !yield(summary{s}) {
				return
			}
		}
	}
	found := minionList{list: search(all, v.query), Fleet: v.fleet().Fleet}
	for _, s := range found.list.Rows {
		if m, isThere := v.source.InFull(s.Summary); isThere {
			found.Rows = append(found.Rows, minion{m})
		}
	}
	show(v, http.StatusOK, "minions", "Minions", found)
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
