package presence

import (
	"sync"

	"github.com/saltgate/saltgate/internal/protocol/identity"
)

// maxUnknown bounds the sightings that are kept of minions which are not on the roster.
const maxUnknown = 10_000

// unknownNames lists the latest minions that were sighted and not on the roster.
type unknownNames struct {
	mu    sync.Mutex
	order []identity.Name
	has   map[identity.Name]bool
}

// add returns the name that has to make room, if one does.
func (u *unknownNames) add(name identity.Name) (evicted identity.Name, isFull bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.has[name] {
		return evicted, false
	}
	if u.has == nil {
		u.has = map[identity.Name]bool{}
	}
	u.has[name] = true
	u.order = append(u.order, name)
	if len(u.order) <= maxUnknown {
		return evicted, false
	}
	evicted = u.order[0]
	u.order = u.order[1:]
	delete(u.has, evicted)
	return evicted, true
}
