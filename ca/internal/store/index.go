package store

import (
	"maps"
	"slices"
	"sync"
)

// Index holds the few records, among many, that need looking after. The zero value is ready, and safe for concurrent use.
type Index[K comparable, V any] struct {
	mu  sync.Mutex
	all map[K]V
}

// Set puts value in the index if keep is true, and else takes key out.
func (x *Index[K, V]) Set(key K, value V, keep bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if !keep {
		delete(x.all, key)
		if len(x.all) == 0 {
			x.all = nil // a map never shrinks
		}
		return
	}
	if x.all == nil {
		x.all = map[K]V{}
	}
	x.all[key] = value
}

// All returns a copy.
func (x *Index[K, V]) All() map[K]V {
	x.mu.Lock()
	defer x.mu.Unlock()
	return maps.Clone(x.all)
}

// Keys returns them in no order.
func (x *Index[K, V]) Keys() []K {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.AppendSeq(make([]K, 0, len(x.all)), maps.Keys(x.all))
}

// Values returns them in no order.
func (x *Index[K, V]) Values() []V { return slices.Collect(maps.Values(x.All())) }

// Some returns up to limit of the keys that match, in no order. matches must not call x.
func (x *Index[K, V]) Some(limit int, matches func(K) bool) (keys []K) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for key := range x.all {
		if len(keys) == limit {
			break
		}
		if matches(key) {
			keys = append(keys, key)
		}
	}
	return keys
}
