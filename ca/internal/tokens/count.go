package tokens

import (
	"strings"
	"sync"

	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// census knows which tokens each fleet has in the store, live or not.
type census struct {
	mu   sync.Mutex
	keys map[string]map[string]bool // by fleet
}

// Count follows the store's records. It must be called before the store is loaded.
func (s *Service) Count() {
	c := &s.census
	c.keys = map[string]map[string]bool{}
	s.Store.OnRecord(func(key string, data []byte) {
		if !strings.HasPrefix(key, tokenPrefix) {
			return
		}
		stored, _ := record.Reopen[token](data) // the store has verified it
		fleet := stored.Value.Name.Fleet
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.keys[fleet] == nil {
			c.keys[fleet] = map[string]bool{}
		}
		c.keys[fleet][key] = true
		if stored.Gone {
			delete(c.keys[fleet], key)
		}
	})
}

// checkRoom keeps a fleet's operators from filling the CA's memory with tokens.
func (s *Service) checkRoom(fleet string) error {
	most := s.Fleets.MaxRecords(fleet)
	s.census.mu.Lock()
	defer s.census.mu.Unlock()
	if len(s.census.keys[fleet]) >= most {
		return refusal.New("use one token for many hosts, with --uses", "the fleet has %d tokens, counting those that have expired lately", most)
	}
	return nil
}
