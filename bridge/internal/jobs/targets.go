package jobs

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/saltgate/saltgate/bridge/internal/fleet"
	"github.com/saltgate/saltgate/bridge/internal/guard"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// expected is whom the master expects to return a job.
type expected struct {
	jid      string
	minions  []string
	managers map[string]string // of those that are resources
}

// Targets puts in the ledger whom the master expects to return each job, so that each of them has a verdict.
type Targets struct {
	roster    *fleet.Roster
	managerOf func(resource string) string
	store     Store
	waiting   chan expected
}

// NewTargets returns one that must be run. managerOf returns the minion that manages a resource, or "".
func NewTargets(roster *fleet.Roster, managerOf func(resource string) string, store Store) *Targets {
	return &Targets{roster: roster, managerOf: managerOf, store: store, waiting: make(chan expected, 256)}
}

// TakeEvent takes in an event of the master's, if it announces a job. It does not wait.
func (t *Targets) TakeEvent(event salt.Event) {
	announces := strings.HasPrefix(event.Tag, "salt/job/") && strings.HasSuffix(event.Tag, "/new") && strings.Count(event.Tag, "/") == 3
	if !announces {
		return
	}
	data, _ := salt.ParseMap(event.Data) // an unreadable one has no jid
	if guard.CheckJID(data.Get("jid").Text()) != nil {
		return
	}
	job := t.expectedOf(data.Get("jid").Text(), data.Get("minions"))
	select {
	case t.waiting <- job:
	default:
		why := errors.New("NATS is behind, so `saltgate jobs` will go by the roster")
		t.store.Tally.Note("job's targets not recorded", why, "jid", job.jid)
	}
}

func (t *Targets) expectedOf(jid string, minions salt.Value) expected {
	job := expected{jid: jid, managers: map[string]string{}}
	for item := range minions.Items() {
		id := item.Text()
		if t.roster.Minion(id).State == record.Active { // not those that connect directly
			job.minions = append(job.minions, id)
		} else if manager := t.managerOf(id); manager != "" {
			job.minions = append(job.minions, id)
			job.managers[id] = manager
		}
	}
	return job
}

// record fails only when ctx ends.
func (t *Targets) record(ctx context.Context, job expected) error {
	for _, entry := range job.entries() {
		if err := t.store.record(ctx, bus.TargetsEntry, job.jid, entry); err != nil {
			return err
		}
	}
	return nil
}

// Run stores them until ctx ends.
func (t *Targets) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case job := <-t.waiting:
			_ = t.record(ctx, job) // the bridge is ending
		}
	}
}

func (e expected) entries() (entries []bus.LedgerEntry) {
	if len(e.minions) == 0 {
		return []bus.LedgerEntry{{}}
	}
	for minions := range slices.Chunk(e.minions, bus.MinionsPerEntry) {
		entry := bus.LedgerEntry{Minions: minions, Managers: map[string]string{}}
		for _, id := range minions {
			if manager := e.managers[id]; manager != "" {
				entry.Managers[id] = manager
			}
		}
		entries = append(entries, entry)
	}
	return entries
}
