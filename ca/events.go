package ca

import (
	"context"
	"errors"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

const (
	toldPrefix   = "ca.told."
	heraldPrefix = "ca.herald."
	heraldLease  = time.Minute
)

// told is the last event of a minion that a master has had. What is due follows
// from it and the roster, so no change needs a second write to have its event.
type told struct {
	Enrolled time.Time `msgpack:"enrolled"`
	Removed  bool      `msgpack:"removed,omitempty"`
}

// herald is the one bridge that fires a fleet's events for now.
type herald struct {
	Bridge string    `msgpack:"bridge"`
	Until  time.Time `msgpack:"until"`
}

var errOtherHerald = errors.New("another bridge has the events")

func toldKey(name identity.Name) string { return toldPrefix + record.MemberKey(name) }

func (t told) due(m record.Member) (events []caapi.Event) {
	if m.Enrolled.IsZero() || !m.Trial.IsZero() || m.Enrolled.Before(t.Enrolled) {
		return nil
	}
	e := caapi.Event{ID: m.Name.ID, Enrolled: m.Enrolled, Origin: m.Origin}
	if m.Enrolled.After(t.Enrolled) {
		if !t.Enrolled.IsZero() && !t.Removed {
			events = append(events, caapi.Event{ID: e.ID, Enrolled: t.Enrolled, Removed: true, Reason: "its id has been enrolled again"})
		}
		events, t.Removed = append(events, e), false
	}
	if e.Removed, e.Reason = true, m.Reason; m.State == record.Revoked && !t.Removed {
		events = append(events, e)
	}
	return events
}

func (t *told) note(e caapi.Event) error {
	if e.Enrolled.Before(t.Enrolled) || e.Enrolled.Equal(t.Enrolled) && (t.Removed || !e.Removed) {
		return errUnchanged
	}
	*t = told{e.Enrolled, e.Removed}
	return nil
}

func (s *server) events(ctx context.Context, c *call, req caapi.EventsRequest) (caapi.Batch, error) {
	fleet := c.caller.Fleet
	for _, e := range req.Fired[:min(len(req.Fired), caapi.MaxEvents)] {
		name := identity.NewName(identity.Minion, fleet, e.ID)
		if name.Check() != nil {
			continue
		}
		m, err := get[record.Member](ctx, s.store, record.MemberKey(name))
		if err != nil {
			return caapi.Batch{}, err
		}
		if m.Version == 0 || e.Enrolled.After(m.Value.Enrolled) {
			continue
		}
		if _, err := update(ctx, s.store, toldKey(name), func(t *told) error { return t.note(e) }); err != nil {
			return caapi.Batch{}, err
		}
	}
	var names []identity.Name
	if !req.Done {
		names = s.withEvents(fleet)
	}
	_, err := update(ctx, s.store, heraldPrefix+fleet, func(h *herald) error {
		switch mine := h.Bridge == c.caller.ID; {
		case len(names) == 0 && !mine:
			return errUnchanged
		case len(names) == 0:
			*h = herald{}
		case !mine && time.Now().Before(h.Until):
			return errOtherHerald
		default:
			*h = herald{c.caller.ID, time.Now().Add(heraldLease)}
		}
		return nil
	})
	if errors.Is(err, errOtherHerald) {
		return caapi.Batch{Busy: true}, nil
	}
	// Read after the lease was taken, as the last herald may have told another replica.
	var batch caapi.Batch
	for _, name := range names {
		var t record.Record[told]
		if err == nil {
			t, err = get[told](ctx, s.store, toldKey(name))
		}
		batch.Events = append(batch.Events, t.Value.due(s.store.roster.Member(name))...)
	}
	batch.Busy = len(names) > 0 && len(batch.Events) == 0 // so that it comes back, and gives the lease up
	return batch, err
}

// withEvents returns as many minions as fill a batch, and forgets those with none.
func (s *server) withEvents(fleet string) (names []identity.Name) {
	for name := range s.untold.copy() {
		if name.Fleet != fleet || len(names) == caapi.MaxEvents/3 {
			continue
		}
		s.untold.set(name, struct{}{}, false) // first, so that a change meanwhile is not missed
		if len(cached[told](s.store, toldKey(name)).due(s.store.roster.Member(name))) > 0 {
			s.untold.set(name, struct{}{}, true)
			names = append(names, name)
		}
	}
	return names
}
