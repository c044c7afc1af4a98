package exchange

import (
	"slices"
)

const keptCounters = 64

// window lets each of a minion's counters through once, in nearly any order.
type window struct {
	floor  uint64   // nothing at or below this is taken
	recent []uint64 // sorted
}

// admit takes counter unless it was seen, or is too old to tell; then it returns one that would be taken.
func (w *window) admit(counter uint64) (next uint64, seen bool) {
	i, seen := slices.BinarySearch(w.recent, counter)
	if seen {
		return 0, true
	}
	if counter <= w.floor {
		highest := slices.Max(append([]uint64{w.floor}, w.recent...))
		return max(highest+1, 1), false // the sum may have wrapped round
	}
	w.recent = slices.Insert(w.recent, i, counter)
	if len(w.recent) > keptCounters {
		w.floor = w.recent[0]
		w.recent = slices.Delete(w.recent, 0, 1)
	}
	return 0, false
}
