package page

import (
	"sync"
	"time"
)

const maxCached = 16

// cache makes any number of readers cost as much as one. The zero value is ready.
type cache[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]cached[V]
}

type cached[V any] struct {
	value V
	until time.Time
}

// get keeps no failure, so that an error goes as soon as its cause has.
func (c *cache[K, V]) get(key K, maxAge time.Duration, load func() (V, error)) (V, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if known := c.entries[key]; time.Now().Before(known.until) {
		return known.value, nil
	}
	value, err := load()
	if err != nil {
		return value, err
	}
	if c.entries == nil || len(c.entries) >= maxCached {
		c.entries = map[K]cached[V]{}
	}
	c.entries[key] = cached[V]{value, time.Now().Add(maxAge)}
	return value, nil
}
