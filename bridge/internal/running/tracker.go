// Package running knows what its master is at work on: runners, and the jobs that would suffer if it went. A bridge that
// is told to stop waits for those.
//
// A Tracker hears the master's events from one goroutine, and any may ask it. Its Run lists long runners in the history.
package running

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/salt"
)

const (
	maxTracked = 10_000
	// quickRunner is how long a runner may take without being listed, which most never need.
	quickRunner = time.Second
	// pollSlack is added to the time in which a client that waits asks after its job.
	pollSlack = 2 * time.Second
)

// Tracker follows one master. Its exported fields are set before its first use.
type Tracker struct {
	Features    func() master.Features
	IsConnected func(minion string) bool
	List        func(ctx context.Context, jid, function, user string) error
	// StateRuns is how long one is waited for. Its files and pillar come from this master alone.
	StateRuns time.Duration

	mu      sync.Mutex
	started time.Time // the master
	runners map[string]*runner
	jobs    map[string]*job
}

type runner struct {
	function, user string
	listAt         time.Time // zero once it is listed
}

type job struct {
	missing map[string]bool // the minions that have not returned
	until   time.Time
}

// Follow is called whenever the bridge begins to hear the master. One that has started again has nothing under way.
func (t *Tracker) Follow(masterStarted time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.runners == nil || !masterStarted.Equal(t.started) {
		t.runners = map[string]*runner{}
		t.jobs = map[string]*job{}
	}
	t.started = masterStarted
}

// TakeEvent takes in an event on the master's bus.
func (t *Tracker) TakeEvent(event salt.Event, isCopy bool) {
	parts := strings.SplitN(event.Tag, "/", 5) // like salt/job/JID/ret/ID
	if len(parts) < 4 || parts[0] != "salt" {
		return
	}
	kind, jid := parts[1]+"/"+parts[3], parts[2]
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case kind == "job/ret" && len(parts) == 5: // also one that another master has taken
		t.returned(jid, parts[4])
	case isCopy || len(parts) > 4:
	case kind == "job/new":
		t.published(jid, event.Data)
	case kind == "run/new":
		t.began(jid, event.Data)
	case kind == "run/ret":
		delete(t.runners, jid)
	}
}

func (t *Tracker) began(jid string, data salt.Value) {
	r := &runner{function: data.Get("fun").Text(), user: data.Get("user").Text(), listAt: time.Now()}
	if r.function == "runner.state.event" || len(t.runners) >= maxTracked { // that one only watches, and has no end
		return
	}
	if !strings.HasPrefix(r.function, "runner.state.") {
		r.listAt = r.listAt.Add(quickRunner)
	}
	t.runners[jid] = r
}

// published counts a job for as long as somebody may be waiting. Salt's clients show that they are by asking after it.
func (t *Tracker) published(jid string, data salt.Value) {
	poll := time.Duration(t.Features().PollSeconds * float64(time.Second))
	if poll == 0 || len(t.jobs) >= maxTracked {
		return
	}
	wait := poll + pollSlack
	function := data.Get("fun").Text()
	if strings.HasPrefix(function, "state.") {
		wait = max(wait, t.StateRuns)
	}
	if arguments := slices.Collect(data.Get("arg").Items()); function == "saltutil.find_job" && len(arguments) > 0 {
		jid = arguments[0].Text()
	}
	j := t.jobs[jid]
	if j == nil {
		j = &job{missing: map[string]bool{}}
		t.jobs[jid] = j
	}
	for id := range data.Get("minions").Items() {
		j.missing[id.Text()] = true
	}
	if until := time.Now().Add(wait); until.After(j.until) {
		j.until = until
	}
}

func (t *Tracker) returned(jid, minion string) {
	j := t.jobs[jid]
	if j == nil {
		return
	}
	delete(j.missing, minion)
	if len(j.missing) == 0 {
		delete(t.jobs, jid)
	}
}

// Unfinished returns the jids of what is under way, sorted.
func (t *Tracker) Unfinished() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	jids := slices.Collect(maps.Keys(t.runners))
	for jid, j := range t.jobs {
		if time.Now().Before(j.until) && t.mayReturn(j) {
			jids = append(jids, jid)
		}
	}
	slices.Sort(jids)
	return jids
}

func (t *Tracker) mayReturn(j *job) bool {
	for id := range j.missing {
		if t.IsConnected(id) {
			return true
		}
	}
	return false
}

// Run lists the runners until ctx ends.
func (t *Tracker) Run(ctx context.Context) {
	retry.Every(ctx, 250*time.Millisecond, func() {
		for jid, r := range t.due() {
			if err := t.List(ctx, jid, r.function, r.user); err != nil {
				return // the history has said why
			}
			t.mu.Lock()
			r.listAt = time.Time{}
			t.mu.Unlock()
		}
	})
}

func (t *Tracker) due() map[string]*runner {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.jobs, func(_ string, j *job) bool { return time.Now().After(j.until) })
	due := maps.Clone(t.runners)
	maps.DeleteFunc(due, func(_ string, r *runner) bool { return r.listAt.IsZero() || time.Now().Before(r.listAt) })
	return due
}
