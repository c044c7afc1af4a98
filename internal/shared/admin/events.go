package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/health"
)

const (
	// maxEvents bounds those of one fleet, so that a busy one pushes no other's out.
	maxEvents  = 10_000
	eventsLast = 24 * time.Hour
)

// EventKind says what has happened.
type EventKind string

// The kinds.
const (
	Enrolled      EventKind = "enrol"
	Revoked       EventKind = "revoke" // or suspended, or removed
	Joined        EventKind = "join"
	Left          EventKind = "leave"
	Failover      EventKind = "failover"
	Refused       EventKind = "refusal"
	HealthChanged EventKind = "health"
	// Missed stands for events that were dropped before this reader had them.
	Missed EventKind = "missed"
)

// EventKinds lists those that can be asked for.
func EventKinds() []EventKind {
	return []EventKind{Enrolled, Revoked, Joined, Left, Failover, Refused, HealthChanged}
}

// Event is one thing that has happened.
type Event struct {
	Time  time.Time     `json:"time"`
	Kind  EventKind     `json:"kind" jsonschema:"enrol, revoke, join, leave, failover, refusal, health or missed."`
	Fleet string        `json:"fleet,omitempty"`
	Role  identity.Role `json:"role,omitempty"`
	ID    string        `json:"id,omitempty"`
	State health.State  `json:"state,omitempty"`
	Cause fault.Cause   `json:"cause,omitempty"`
	Text  string        `json:"text"`
}

// Subject says whom it is about.
func (e Event) Subject() string {
	who := strings.TrimSpace(string(e.Role) + " " + e.ID)
	switch {
	case who != "" && e.Fleet != "":
		return who + " of " + e.Fleet
	case e.Fleet != "":
		return "fleet " + e.Fleet
	}
	return cmp.Or(who, "centre")
}

// Sentence is its text, after the state for a change of health.
func (e Event) Sentence() string {
	if e.Kind == HealthChanged && e.State != health.Well {
		return string(e.State) + ": " + e.Text
	}
	return e.Text
}

// CheckEventKind reports why text is not one.
func CheckEventKind(text string) error {
	if !slices.Contains(EventKinds(), EventKind(text)) {
		return newMistake(fmt.Sprint("use one of ", EventKinds()), "%.40q is no kind of event", text)
	}
	return nil
}

func describe(h health.Health) string { return cmp.Or(h.Why, "it is well") }

// EventsRequest asks for those after a cursor, or with none for the newest.
type EventsRequest struct {
	caapi.Query
	Kinds []EventKind `json:"kinds,omitempty"`
	ID    string      `json:"id,omitempty" jsonschema:"Of a minion, a master or a gateway."`
}

func (r EventsRequest) matches(e Event) bool {
	return (len(r.Kinds) == 0 || slices.Contains(r.Kinds, e.Kind)) && cmp.Or(r.ID, e.ID) == e.ID
}

// Events is a part of the log, oldest first.
type Events struct {
	Items  []Event `json:"items"`
	Cursor string  `json:"cursor" jsonschema:"Pass it to get what happens after these."`
}

// EventLog keeps the latest events in memory. It is safe for concurrent use.
type EventLog struct {
	mu sync.Mutex
	// Every fleet sees those under "", which are the centre's. Only admins see those under identity.NoFleet.
	fleets map[string]*fleetEvents
	last   time.Time // no two events have one time, so a time is a cursor, and is good at any replica
}

type fleetEvents struct {
	all     []Event
	dropped time.Time // of the last that there was no room for
}

func (l *EventLog) add(e Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e.Time = l.tick()
	if l.fleets[e.Fleet] == nil {
		put(&l.fleets, e.Fleet, &fleetEvents{})
	}
	f := l.fleets[e.Fleet]
	if e.Fleet == identity.NoFleet {
		e.Fleet = ""
	}
	f.all = append(f.all, e)
	if len(f.all) > maxEvents {
		f.dropped, f.all = f.all[0].Time, f.all[1:]
	}
	for e.Time.Sub(f.all[0].Time) > eventsLast {
		f.all = f.all[1:]
	}
}

func (l *EventLog) tick() time.Time {
	l.last = time.Unix(0, max(time.Now().UnixNano(), l.last.UnixNano()+1))
	return l.last
}

// forget is for a fleet that is deleted, as its name may pass to another customer.
func (l *EventLog) forget(fleet string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.fleets, fleet)
}

// Read returns up to r.Limit events.
func (l *EventLog) Read(r EventsRequest) (Events, error) {
	for _, kind := range r.Kinds {
		if err := CheckEventKind(string(kind)); err != nil {
			return Events{}, err
		}
	}
	after, err := parseCursor(r.Cursor, time.Time{})
	if err != nil {
		return Events{}, err
	}
	found, end := l.after(r, after)
	slices.SortFunc(found, func(a, b Event) int { return a.Time.Compare(b.Time) })
	switch {
	case len(found) <= r.Limit:
	case r.Cursor == "":
		found = found[len(found)-r.Limit:]
	default:
		found = found[:r.Limit]
		end = found[r.Limit-1].Time
	}
	return Events{found, cursorOf(end)}, nil
}

func (l *EventLog) after(r EventsRequest, after time.Time) (found []Event, end time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	found = []Event{}
	for fleet, f := range l.fleets {
		if fleet != "" && r.Fleet != "" && fleet != r.Fleet {
			continue
		}
		if r.Cursor != "" && f.dropped.After(after) {
			found = append(found, Event{Time: f.dropped, Kind: Missed, Fleet: fleet, Text: "events came faster than they were read"})
		}
		first, _ := slices.BinarySearchFunc(f.all, after.Add(1), func(e Event, t time.Time) int { return e.Time.Compare(t) })
		for _, e := range f.all[first:] {
			if r.matches(e) {
				found = append(found, e)
			}
		}
	}
	return found, l.tick()
}

func cursorOf(t time.Time) string { return strconv.FormatInt(t.UnixNano(), 10) }

func parseCursor(cursor string, ifNone time.Time) (time.Time, error) {
	if cursor == "" {
		return ifNone, nil
	}
	nanoseconds, err := strconv.ParseInt(cursor, 10, 64)
	if err != nil {
		return time.Time{}, newMistake("pass the one from the last answer", "%.40q is no cursor of this list", cursor)
	}
	return time.Unix(0, nanoseconds), nil
}
