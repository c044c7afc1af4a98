package ahead

import (
	"time"
)

const (
	// A master's file_buffer_size is taken to be a multiple of chunkUnit. Any other length is that of a file's last chunk.
	chunkUnit = 64 << 10
	maxChunk  = 4 << 20
	// nearDepth is enough to keep a master, a minion and all between them at work together.
	nearDepth = 4
	// At a slower pace than quickPace, the last chunk under way could be older than maxAge when it is wanted.
	quickPace = maxAge * 3 / 4 / maxFetches
	// horizon is how much of a slow link's time the chunks under way may take. They are lost if the minion stops reading.
	horizon = 6 * time.Second
)

// transfer is how far to read ahead in the file that a connection is fetching.
type transfer struct {
	depth    int         // in chunks
	answered []time.Time // when the minion got the latest ones, or wanted the first
}

// isWhole reports whether a chunk of size bytes may be followed by another.
func isWhole(size int) bool { return size > 0 && size%chunkUnit == 0 && size <= maxChunk }

// note takes in the chunk that the minion now gets.
func (t *transfer) note(q question, wanted time.Time) {
	if q.offset == 0 || t.answered == nil {
		*t = transfer{answered: []time.Time{wanted}}
	}
	older := max(0, len(t.answered)-maxFetches)
	t.answered = append(t.answered[older:], time.Now())
}

// pace is the mean time between two chunks. Those that share a link come in bursts, so it spans as many as can.
func (t *transfer) pace() time.Duration {
	gaps := len(t.answered) - 1
	return max(t.answered[gaps].Sub(t.answered[0])/time.Duration(gaps), time.Millisecond)
}

func (t *transfer) isSlow() bool { return t.pace() > quickPace }

// advance returns how many chunks should now be under way.
func (t *transfer) advance(isFar, canRenew bool) int {
	limit := nearDepth
	if isFar {
		limit = maxFetches
	}
	grown := max(2*t.depth, limit/2) // most files end soon, and each question beyond the end costs the master a call
	t.depth = min(1+int(horizon/t.pace()), limit, grown)
	if t.isSlow() && !canRenew {
		t.depth = 1
	}
	return t.depth
}
