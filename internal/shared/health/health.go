// Package health decides whether a job would run now: for each minion, master and fleet, and for the centre that they share.
//
// It only judges, and keeps no state. An admin.Watch gathers the facts and calls it. Status, doctor, the page, the events and
// the metrics all show those answers.
package health

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/timespan"
)

// State says whether a job would run.
type State string

// The states.
const (
	Well     State = "well"
	Degraded State = "degraded" // it would, and something needs a person all the same
	Unknown  State = "unknown"  // the facts are missing or old
	Down     State = "down"
)

// States lists them from the best to the worst.
func States() []State { return []State{Well, Degraded, Unknown, Down} }

// Health is the answer for one thing.
type Health struct {
	State State       `json:"state" jsonschema:"well, degraded, down or unknown."`
	Since time.Time   `json:"since,omitzero" jsonschema:"It has had this state and cause for at least as long."`
	Cause fault.Cause `json:"cause,omitempty"`
	Why   string      `json:"why,omitempty"`
	Next  string      `json:"next,omitempty" jsonschema:"What to do."`
}

// Of gives a state the cause, the words and the next step of err.
func Of(state State, err error) Health {
	return Health{State: state, Cause: fault.CauseOf(err), Why: err.Error(), Next: fault.Hint(err)}
}

func ill(state State, cause fault.Cause, next, format string, args ...any) Health {
	return Health{State: state, Cause: cause, Why: fmt.Sprintf(format, args...), Next: next}
}

func (h Health) since(when time.Time) Health {
	h.Since = timespan.Past(when)
	return h
}

// as returns the same trouble, as it weighs on something else.
func (h Health) as(state State) Health {
	h.State = state
	return h
}

// About puts the name of its subject before the reason.
func (h Health) About(format string, args ...any) Health {
	if h.Why != "" {
		h.Why = fmt.Sprintf(format, args...) + ": " + h.Why
	}
	return h
}

// WouldRun reports whether the state is well or degraded.
func (h Health) WouldRun() bool { return h.State == Well || h.State == Degraded }

// Err is nil if it is well.
func (h Health) Err() error {
	if h.State == Well {
		return nil
	}
	return h.Cause.New(h.Next, "%s", h.Why)
}

// Differs reports whether the state or the cause is another.
func (h Health) Differs(other Health) bool { return h.State != other.State || h.Cause != other.Cause }

// After returns h with the time at which it began, given the answer before it.
func (h Health) After(before Health) Health {
	if !h.Differs(before) {
		return h.since(before.Since)
	}
	if h.Since.IsZero() || h.Since.Before(before.Since) {
		return h.since(time.Now())
	}
	return h
}

// Worst returns the first of those with the worst state. With none it is well.
func Worst(all ...Health) Health {
	if len(all) == 0 {
		return Health{State: Well}
	}
	return slices.MaxFunc(all, func(a, b Health) int { return cmp.Compare(a.rank(), b.rank()) })
}

// rank puts the causes that are part of every start and stop below the others of their state, so that they hide none.
func (h Health) rank() int {
	rank := 2 * slices.Index(States(), h.State)
	if h.Cause == fault.Draining || h.Cause == fault.MasterNotReady {
		rank--
	}
	return rank
}
