package ahead

import "time"

const (
	// A master's file_buffer_size is taken to be a multiple of chunkUnit. Any other length is that of a file's last chunk.
	chunkUnit = 64 << 10
	maxChunk  = 4 << 20
	// nearDepth is enough to keep a master, a minion and all between them at work together.
	nearDepth = 4
)

// transfer is how far to read ahead in the file that a connection is fetching.
type transfer struct {
	depth    int       // in chunks
	answered time.Time // when the minion got the last one
}

// timing is how one answer came about.
type timing struct {
	asked    time.Time // of the master
	wanted   time.Time // by the minion
	wasAhead bool
}

// advance takes in a chunk of size bytes that the minion now gets. It returns the chunks that should be under way.
func (t *transfer) advance(q question, size int, when timing, roundTrip time.Duration) (next []question) {
	if size == 0 || size%chunkUnit != 0 || size > maxChunk {
		return nil
	}
	if q.offset == 0 {
		t.depth, t.answered = 1, when.wanted
	}
	age, gap := when.wanted.Sub(when.asked), time.Since(t.answered)
	t.answered = time.Now()
	if t.depth == 1 { // with more, the two round trips of each chunk overlap
		gap -= 2 * roundTrip
	}
	// Each chunk more makes the last one older by a gap when it is wanted, and at maxAge it is wasted.
	const safeAge = maxAge * 3 / 4
	switch {
	case !when.wasAhead && q.offset > 0:
		t.depth /= 2
	case age > safeAge:
		t.depth--
	case age+2*gap < safeAge:
		t.depth += 3
	case age+gap < safeAge:
		t.depth++
	}
	limit := nearDepth
	if roundTrip >= Far {
		limit = maxFetches
	}
	t.depth = min(max(t.depth, 1), limit)
	for range t.depth {
		q.offset += int64(size)
		next = append(next, q)
	}
	return next
}
