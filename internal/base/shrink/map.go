// Package shrink has a map that gives its memory back. Go's own stays as large as it has ever been.
package shrink

import (
	"iter"
	"maps"
)

// minPeak spares small maps the work.
const minPeak = 1024

// Map is built anew whenever half of it has gone. The zero value is ready. It is not safe for concurrent use.
type Map[K comparable, V any] struct {
	items map[K]V
	peak  int
}

// Get returns the zero value if there is no such key.
func (m *Map[K, V]) Get(key K) V { return m.items[key] }

// Len counts the keys.
func (m *Map[K, V]) Len() int { return len(m.items) }

// All yields the keys and their values, in no order. The loop may delete the key that it is given.
func (m *Map[K, V]) All() iter.Seq2[K, V] { return maps.All(m.items) }

// Keys yields them in no order.
func (m *Map[K, V]) Keys() iter.Seq[K] { return maps.Keys(m.items) }

// Put adds a key, or replaces its value.
func (m *Map[K, V]) Put(key K, value V) {
	if m.items == nil {
		m.items = map[K]V{}
	}
	m.items[key] = value
	m.peak = max(m.peak, len(m.items))
}

// Delete removes a key, if it is there. If the map is then built anew, it gets the copies that clone makes. Go never moves
// a value, so the few that outlive their many neighbours would each hold on to a page. Their copies lie side by side.
func (m *Map[K, V]) Delete(key K, clone func(K, V) (K, V)) {
	delete(m.items, key)
	if m.peak >= minPeak && len(m.items) <= m.peak/2 {
		m.rebuild(clone)
	}
}

// Same is the clone for keys and values that are too small to be worth a copy.
func Same[K comparable, V any](key K, value V) (K, V) { return key, value }

func (m *Map[K, V]) rebuild(clone func(K, V) (K, V)) {
	items := make(map[K]V, len(m.items))
	for key, value := range m.items {
		key, value = clone(key, value)
		items[key] = value
	}
	m.items, m.peak = items, len(items)
}
