package ahead

import (
	"cmp"
	"time"
)

const (
	// A master's file_buffer_size is taken to be a multiple of chunkUnit. Any other length is that of a file's last chunk.
	chunkUnit = 64 << 10
	maxChunk  = 4 << 20
	// nearDepth is enough to keep a master, a minion and all between them at work together.
	nearDepth = 4
	// recovery is what the ceiling rises by with each chunk. It is halved when one was not there in time, or came so early
	// that it has crossed the link for nothing.
	recovery = 0.25
)

// transfer is how far to read ahead in the file that a connection is fetching.
type transfer struct {
	depth    int           // in chunks
	answered time.Time     // when the minion got the last one
	pace     time.Duration // the usual time between two
	ceiling  float64       // of the depth
}

// timing is how one answer came about.
type timing struct {
	wanted   time.Time // by the minion
	wasAhead bool
	hasNext  bool // the following chunk is under way or here, and not too old
}

// advance takes in a chunk of size bytes that the minion now gets. It returns the chunks that should be under way.
func (t *transfer) advance(q question, size int, when timing, roundTrip time.Duration) (next []question) {
	if size == 0 || size%chunkUnit != 0 || size > maxChunk {
		return nil
	}
	if q.offset == 0 || t.depth == 0 {
		*t = transfer{depth: 1, ceiling: maxFetches, answered: when.wanted}
	}
	gap := time.Since(t.answered)
	t.answered = time.Now()
	if t.depth == 1 { // with more, the two round trips of each chunk overlap
		gap -= 2 * roundTrip
	}
	t.pace = max((cmp.Or(t.pace, gap)+gap)/2, time.Millisecond)
	limit := nearDepth
	if roundTrip >= Far {
		limit = maxFetches
	}
	hasMissed := !when.wasAhead && q.offset > 0 || !when.hasNext && t.depth > 1
	t.ceiling = min(t.ceiling+recovery, float64(limit))
	if hasMissed {
		t.ceiling = max(float64(t.depth)/2, 1)
	}
	// Each chunk more makes the last one older by the pace when it is wanted, and at maxAge it is wasted.
	const safeAge = maxAge * 3 / 4
	grown := max(2*t.depth, limit/2) // most files end soon, and each question beyond the end costs the master a call
	t.depth = min(1+int(safeAge/t.pace), int(t.ceiling), grown)
	for range t.depth {
		q.offset += int64(size)
		next = append(next, q)
	}
	return next
}
