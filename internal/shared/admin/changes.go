package admin

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
)

// changes lists the minions that have to be judged again. The zero value is ready.
type changes struct {
	mu     sync.Mutex
	fleets map[string]map[string]bool
}

func (c *changes) note(name identity.Name) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fleets[name.Fleet] == nil {
		put(&c.fleets, name.Fleet, map[string]bool{})
	}
	c.fleets[name.Fleet][name.ID] = true
}

func (c *changes) take(fleet string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	ids := slices.Collect(maps.Keys(c.fleets[fleet]))
	delete(c.fleets, fleet)
	return ids
}

// refusalLasts is longer than a shim waits between two tries.
const refusalLasts = 45 * time.Second

// refusals keeps the last of each minion. Under a name with only a fleet it keeps that fleet's last for a quota.
type refusals struct {
	mu   sync.Mutex
	last map[identity.Name]refusal
}

type refusal struct {
	why error
	at  time.Time
}

func (r *refusals) note(name identity.Name, why error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	put(&r.last, name, refusal{why, time.Now()})
}

// since returns nil unless name has been refused after that time.
func (r *refusals) since(name identity.Name, when time.Time) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if last := r.last[name]; last.at.After(when) {
		return last.why
	}
	return nil
}

// expire returns the names whose refusals it has dropped.
func (r *refusals) expire() (names []identity.Name) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, last := range r.last {
		if time.Since(last.at) > refusalLasts {
			names = append(names, name)
			delete(r.last, name)
		}
	}
	return names
}
