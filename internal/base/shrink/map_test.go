package shrink

import (
	"maps"
	"math/rand/v2"
	"testing"
)

func TestItHoldsWhatAPlainMapWouldAsItGrowsAndShrinks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var m Map[int, int]
	want := map[int]int{}
	for _, putShare := range []float64{0.9, 0.05, 0.7, 0} {
		for range 20_000 {
			key := random.IntN(5000)
			if random.Float64() < putShare {
				want[key] = random.Int()
				m.Put(key, want[key])
			} else {
				delete(want, key)
				m.Delete(key, Same)
			}
			if m.Get(key) != want[key] || m.Len() != len(want) {
				t.Fatalf("key %d has %d among %d, want %d among %d", key, m.Get(key), m.Len(), want[key], len(want))
			}
		}
		if !maps.Equal(maps.Collect(m.All()), want) {
			t.Fatalf("it differs from a plain map after a phase with %g puts", putShare)
		}
	}
}

func TestItIsBuiltAnewEachTimeHalfHasGone(t *testing.T) {
	const size = 8 * minPeak
	var m Map[int, int]
	for key := range size {
		m.Put(key, 0)
	}
	for key := range m.All() {
		if key != 0 {
			m.Delete(key, func(key, copies int) (int, int) { return key, copies + 1 })
		}
	}
	if m.Len() != 1 {
		t.Errorf("%d keys remain, want 1", m.Len())
	}
	if copies := m.Get(0); copies != 4 {
		t.Errorf("the last value was copied %d times, want once at each of 8, 4, 2 and 1 times the least size", copies)
	}
}
