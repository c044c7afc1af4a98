package ca

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// index is the few records, among many, that need looking after.
type index[K comparable, V any] struct {
	mu  sync.Mutex
	all map[K]V
}

func (x *index[K, V]) set(key K, value V, keep bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.all == nil {
		x.all = map[K]V{}
	}
	if x.all[key] = value; !keep {
		delete(x.all, key)
	}
}

func (x *index[K, V]) copy() map[K]V {
	x.mu.Lock()
	defer x.mu.Unlock()
	return maps.Clone(x.all)
}

func (x *index[K, V]) values() []V { return slices.Collect(maps.Values(x.copy())) }

// indexes follow the store, whichever replica writes to it.
type indexes struct {
	hooked  index[string, instance]      // by record key
	asking  index[string, caapi.Request] // by record key
	timed   index[identity.Name, record.Member]
	proxies index[identity.Name, record.Member] // the active ids of deltaproxies
	untold  index[identity.Name, struct{}]      // minions that may have an event
	nudging index[string, struct{}]             // fleets
}

// learnt runs under the store's lock.
func (x *indexes) learnt(key string, data []byte) {
	switch {
	case strings.HasPrefix(key, instancePrefix):
		i := record.Unverified[instance](data)
		x.hooked.set(key, i, len(i.Hooks) > 0)
	case strings.HasPrefix(key, requestPrefix):
		r := record.Unverified[caapi.Request](data)
		x.asking.set(key, r, !r.Expires.IsZero())
		x.nudging.set(r.Name.Fleet, struct{}{}, true)
	}
}

func (x *indexes) changed(m record.Member) {
	x.timed.set(m.Name, m, m.State != record.Revoked && (m.Ephemeral > 0 || !m.Trial.IsZero()))
	x.proxies.set(m.Name, m, m.State == record.Active && m.Parent != "")
	if m.Name.Role == identity.Minion {
		x.untold.set(m.Name, struct{}{}, true)
		x.nudging.set(m.Name.Fleet, struct{}{}, true)
	}
}

// nudgeBridges spares them the wait for their next look.
func (s *server) nudgeBridges(ctx context.Context) {
	retry.Every(ctx, 250*time.Millisecond, func() {
		for fleet := range s.nudging.copy() {
			s.nudging.set(fleet, struct{}{}, false)
			_ = s.conn.Publish(bus.CANews(fleet), nil)
		}
	})
}
