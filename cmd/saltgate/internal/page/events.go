package page

import (
	"net/http"
	"slices"

	"github.com/saltgate/saltgate/internal/shared/admin"
)

// listEvents returns the newest first.
func (v *visit) listEvents(r admin.EventsRequest, fleet string, limit int) ([]admin.Event, error) {
	r.Fleet, r.Limit = fleet, limit
	events, err := v.source.Events(r)
	slices.Reverse(events.Items)
	return events.Items, err
}

type eventsView struct {
	Events  []admin.Event
	Kinds   []admin.EventKind
	Kind    admin.EventKind
	Problem problem
}

func (v *visit) showEvents() {
	view := eventsView{Kinds: admin.EventKinds(), Kind: admin.EventKind(v.query.Get("kind"))}
	var request admin.EventsRequest
	if view.Kind != "" {
		request.Kinds = []admin.EventKind{view.Kind}
	}
	events, err := v.listEvents(request, v.fleet().Fleet, pageSize)
	view.Events, view.Problem = events, problemOf(err)
	show(v, http.StatusOK, "events", "Events", view)
}
