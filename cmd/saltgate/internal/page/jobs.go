package page

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

const jobsOnAPage = 50

// bar is one outcome's part of a hundred.
type bar struct {
	stateCount
	From, Width string
}

func barsOf(counts map[admin.Outcome]int) (bars []bar) {
	all, done := 0, 0
	for _, n := range counts {
		all += n
	}
	percent := func(n int) string { return fmt.Sprintf("%.2f", 100*float64(n)/float64(all)) }
	for _, outcome := range admin.Outcomes() {
		if n := counts[outcome]; n > 0 {
			bars = append(bars, bar{stateCount{string(outcome), n}, percent(done), percent(n)})
			done += n
		}
	}
	return bars
}

type jobList struct {
	Jobs    []admin.Job
	Problem problem
}

func (v *visit) listJobs(ctx context.Context, r admin.JobsRequest, fleet string, limit int) (caapi.Page[admin.Job], error) {
	if err := v.cannotSee(); err != nil {
		return caapi.Page[admin.Job]{}, err
	}
	r.Fleet, r.Limit, r.Fold, r.Details = fleet, limit, true, true
	return v.source.Jobs(ctx, r, v.reader)
}

type jobsView struct {
	jobList
	admin.JobsRequest
	Outcomes      []admin.Outcome
	SeesFunctions bool
	Newest, Older string // links
}

func (v *visit) showJobs(ctx context.Context) {
	field := func(name string) string { return strings.TrimSpace(v.query.Get(name)) }
	r := admin.JobsRequest{JID: field("jid"), Minion: field("minion"), Outcome: admin.Outcome(field("outcome")), Function: field("function")}
	r.InFleet, r.Cursor = v.fleet(), field("before")
	view := jobsView{JobsRequest: r, Outcomes: admin.Outcomes(), SeesFunctions: seesResults(v.reader)}
	if r.Function != "" && !strings.ContainsAny(r.Function, "*?[") { // so that it matches as one types
		r.Function += "*"
	}
	page, err := v.listJobs(ctx, r, r.Fleet, jobsOnAPage)
	view.jobList = jobList{page.Items, problemOf(err)}
	if r.Cursor != "" {
		view.Newest = with(v.query, "before", "")
	}
	if page.Next != "" {
		view.Older = with(v.query, "before", page.Next)
	}
	show(v, http.StatusOK, "jobs", "Jobs", view)
}
