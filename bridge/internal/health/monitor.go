// Package health decides whether a bridge can take work, and tells the gateways.
//
// Each check has a goroutine, here or in another package, that keeps it set. Any goroutine may read a Monitor.
package health

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/wake"
)

// Check is one condition of readiness.
type Check int

// The master is up, and can take returns, if the checks before Events pass. It is ready for other requests if all do.
const (
	Fleet Check = iota
	Ping
	Keys
	Jobs
	Events
	Disk
	Sharing
	Data
	Files
	Command
	Cordoned
	Staying // fails while a bridge that has been told to stop leaves new work to others
	checkCount
)

// Phase is how far the bridge is with shutting down.
type Phase int

// The phases, in order.
const (
	Running  Phase = iota
	Draining       // it takes returns, and no new requests
	Closing        // it takes nothing
	Gone
)

// These are part of every start or stop, and no cause for a warning.
var (
	ErrStarting = errors.New("it is starting")
	ErrSeeding  = errors.New("its master is being given grains and mine")
	ErrDraining = errors.New("it is shutting down")
)

// State is the verdict of all checks.
type State struct {
	Up    bool
	Why   error     // it is not ready
	Since time.Time // when Why last changed
}

// Monitor holds the outcome of each check.
type Monitor struct {
	changed wake.Signal

	mu       sync.Mutex
	problems [checkCount]error
	phase    Phase
	state    State
	up       context.Context
	endUp    context.CancelFunc
}

// NewMonitor returns one whose checks have yet to pass.
func NewMonitor() *Monitor {
	m := &Monitor{}
	for check := range checkCount {
		m.problems[check] = ErrStarting
	}
	m.problems[Staying] = nil
	m.up, m.endUp = context.WithCancel(context.Background())
	m.announce()
	return m
}

// Set records the outcome of a check. A nil problem passes it.
func (m *Monitor) Set(check Check, problem error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if fmt.Sprint(m.problems[check]) == fmt.Sprint(problem) {
		return
	}
	m.problems[check] = problem
	m.announce()
}

// Setter returns Set for one check.
func (m *Monitor) Setter(check Check) func(error) {
	return func(problem error) { m.Set(check, problem) }
}

// SetPhase moves the shutdown on.
func (m *Monitor) SetPhase(phase Phase) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.phase = phase
	m.announce()
}

// announce is called with the lock held.
func (m *Monitor) announce() {
	before := m.state
	m.state = m.judge()
	m.state.Since = before.Since
	if fmt.Sprint(m.state.Why) != fmt.Sprint(before.Why) {
		m.state.Since = time.Now()
	}
	if !m.state.Up {
		m.endUp()
	} else if m.up.Err() != nil {
		m.up, m.endUp = context.WithCancel(context.Background())
	}
	m.changed.Fire()
}

func (m *Monitor) judge() State {
	if m.phase >= Closing {
		return State{Why: ErrDraining}
	}
	for check := range checkCount {
		if m.problems[check] != nil {
			return State{Up: check >= Events, Why: m.problems[check]}
		}
	}
	if m.phase == Draining {
		return State{Up: true, Why: ErrDraining}
	}
	return State{Up: true}
}

// State returns the verdict.
func (m *Monitor) State() State {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state
}

// IsUp reports whether the master can take returns.
func (m *Monitor) IsUp() bool { return m.State().Up }

// IsReady reports whether the bridge takes new requests.
func (m *Monitor) IsReady() bool { return m.State().Why == nil }

// AwaitUp returns once IsUp is true.
func (m *Monitor) AwaitUp(ctx context.Context) error { return m.changed.Until(ctx, m.IsUp) }

// AwaitReady returns once IsReady is true.
func (m *Monitor) AwaitReady(ctx context.Context) error { return m.changed.Until(ctx, m.IsReady) }

// Passes reports whether one check has passed.
func (m *Monitor) Passes(check Check) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.problems[check] == nil
}

func (m *Monitor) isGone() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.phase == Gone
}

// WhileUp returns a context that ends when the master is down, or has ended.
func (m *Monitor) WhileUp() context.Context {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.up
}
