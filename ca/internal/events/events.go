// Package events sees to it that one master hears of each enrolment and removal, once.
//
// Bridges call Next, concurrently. Run tells them when there is something to fetch.
package events

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// Service keeps what each fleet's masters have been told.
type Service struct {
	store   *store.Store
	changed store.Index[identity.Name, struct{}] // minions that may have an event
	news    store.Index[string, struct{}]        // fleets whose bridges have yet to be told
}

// New must be called before the store is loaded.
func New(records *store.Store) *Service {
	s := &Service{store: records}
	records.OnMember(func(_, m record.Member) {
		if m.Name.Role == identity.Minion {
			s.changed.Set(m.Name, struct{}{}, m.State != "")
			s.Notify(m.Name.Fleet)
		}
	})
	return s
}

// Notify spares a fleet's bridges the wait for their next look. It does not wait.
func (s *Service) Notify(fleet string) { s.news.Set(fleet, struct{}{}, true) }

// Run sends those notices until ctx ends.
func (s *Service) Run(ctx context.Context) {
	retry.Every(ctx, 250*time.Millisecond, func() {
		for _, fleet := range s.news.Keys() {
			s.news.Set(fleet, struct{}{}, false)
			_ = s.store.Conn.Publish(bus.CANews(fleet), nil) // they look now and then anyway
		}
	})
}

const (
	lastEventPrefix = "ca.told."
	leasePrefix     = "ca.herald."
	leaseTime       = time.Minute
)

// lastEvent is the last event of a minion that a master has had. What is due follows
// from it and the roster, so no change needs a second write to have its event.
type lastEvent struct {
	Enrolled time.Time `msgpack:"enrolled"`
	Removed  bool      `msgpack:"removed,omitempty"`
}

// lease names the one bridge that fires a fleet's events for now.
type lease struct {
	Bridge string    `msgpack:"bridge"`
	Until  time.Time `msgpack:"until"`
}

var errLeased = errors.New("another bridge has the events")

func lastEventKey(name identity.Name) string { return lastEventPrefix + record.MemberKey(name) }

func (t lastEvent) due(m record.Member) (events []caapi.Event) {
	if m.Enrolled.IsZero() || !m.Trial.IsZero() || m.Enrolled.Before(t.Enrolled) {
		return nil
	}
	e := caapi.Event{ID: m.Name.ID, Enrolled: m.Enrolled, Origin: m.Origin}
	if m.Enrolled.After(t.Enrolled) {
		if !t.Enrolled.IsZero() && !t.Removed {
			events = append(events, caapi.Event{ID: e.ID, Enrolled: t.Enrolled, Removed: true, Reason: "its id has been enrolled again"})
		}
		events = append(events, e)
		t.Removed = false
	}
	if m.State == record.Revoked && !t.Removed {
		e.Removed = true
		e.Reason = m.Reason
		events = append(events, e)
	}
	return events
}

func (t *lastEvent) note(e caapi.Event) error {
	if e.Enrolled.Before(t.Enrolled) || e.Enrolled.Equal(t.Enrolled) && (t.Removed || !e.Removed) {
		return store.ErrUnchanged
	}
	*t = lastEvent{e.Enrolled, e.Removed}
	return nil
}

// Next notes the events that a bridge has fired, and gives it more, unless another holds the fleet's lease.
func (s *Service) Next(ctx context.Context, c *api.Call, req caapi.EventsRequest) (caapi.Batch, error) {
	fleet := c.Caller.Fleet
	for _, e := range req.Fired[:min(len(req.Fired), caapi.MaxEvents)] {
		name := identity.NewName(identity.Minion, fleet, e.ID)
		if name.Check() != nil {
			continue
		}
		m, err := store.Get[record.Member](ctx, s.store, record.MemberKey(name))
		if err != nil {
			return caapi.Batch{}, err
		}
		if m.Version == 0 || e.Enrolled.After(m.Value.Enrolled) {
			continue
		}
		if _, err := store.Update(ctx, s.store, lastEventKey(name), func(t *lastEvent) error { return t.note(e) }); err != nil {
			return caapi.Batch{}, err
		}
	}
	var names []identity.Name
	if !req.Done {
		names = s.withEvents(fleet)
	}
	_, err := store.Update(ctx, s.store, leasePrefix+fleet, func(h *lease) error {
		switch mine := h.Bridge == c.Caller.ID; {
		case len(names) == 0 && !mine:
			return store.ErrUnchanged
		case len(names) == 0:
			*h = lease{}
		case !mine && time.Now().Before(h.Until):
			return errLeased
		default:
			*h = lease{c.Caller.ID, time.Now().Add(leaseTime)}
		}
		return nil
	})
	if errors.Is(err, errLeased) {
		return caapi.Batch{Busy: true}, nil
	}
	// Read after the lease was taken, as its last holder may have told another replica.
	var batch caapi.Batch
	for _, name := range names {
		var t record.Record[lastEvent]
		if err == nil {
			t, err = store.Get[lastEvent](ctx, s.store, lastEventKey(name))
		}
		batch.Events = append(batch.Events, t.Value.due(s.store.Roster.Member(name))...)
	}
	batch.Busy = len(names) > 0 && len(batch.Events) == 0 // so that it comes back, and gives the lease up
	return batch, err
}

// withEvents returns as many minions as fill a batch, and forgets those with none.
func (s *Service) withEvents(fleet string) (names []identity.Name) {
	const full = caapi.MaxEvents / 3
	isUnchecked := func(name identity.Name) bool { return name.Fleet == fleet && !slices.Contains(names, name) }
	for len(names) < full {
		changed := s.changed.Some(full-len(names), isUnchecked)
		if len(changed) == 0 {
			break
		}
		for _, name := range changed {
			s.changed.Set(name, struct{}{}, false) // first, so that a change meanwhile is not missed
			events := store.Cached[lastEvent](s.store, lastEventKey(name)).due(s.store.Roster.Member(name))
			if len(events) > 0 {
				s.changed.Set(name, struct{}{}, true)
				names = append(names, name)
			}
		}
	}
	return names
}

// Forget drops what has been told of a minion.
func (s *Service) Forget(ctx context.Context, name identity.Name) error {
	_, err := store.Forget(ctx, s.store, lastEventKey(name), func(record.Record[lastEvent]) bool { return true })
	return err
}

// EraseFleet drops the lease of a deleted fleet.
func (s *Service) EraseFleet(ctx context.Context, fleet string) error {
	_, err := store.Forget(ctx, s.store, leasePrefix+fleet, func(record.Record[lease]) bool { return true })
	return err
}
