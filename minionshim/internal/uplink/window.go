package uplink

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	minWindow = 8
	// Lost packets stall a link for round trips, which hides its rate. So a second's worth may go, up to what a link
	// of 20 Mbit/s and 300 ms gets when it loses none.
	lossyWindow = 24
	// A rate is forgotten when it is this old, or when an answer takes so many round trips that a queue must have formed.
	keepRateFor  = time.Minute
	queuedRounds = 3
)

// window bounds the pieces that are under way in one direction. It is twice what the link has carried in a round trip. So
// it doubles until the link is full, and then a ping waits behind one round trip's worth. The zero value is ready for use.
type window struct {
	mu       sync.Mutex
	size     int
	open     int
	waiting  []chan struct{} // in the order of their coming, as that is the order in which pieces are needed
	arrived  int
	rate     float64 // pieces a second
	measured time.Time
}

// flight is one piece that is under way.
type flight struct {
	sent          time.Time
	arrivedBefore int
}

// enter waits for room. Unless it fails, leave must follow.
func (w *window) enter(ctx context.Context) (flight, error) {
	turn := make(chan struct{})
	w.mu.Lock()
	if time.Since(w.measured) > keepRateFor {
		w.size, w.rate = minWindow, 0
	}
	w.waiting = append(w.waiting, turn)
	w.admit()
	w.mu.Unlock()
	select {
	case <-turn:
	case <-ctx.Done():
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if at := slices.Index(w.waiting, turn); at >= 0 {
		w.waiting = slices.Delete(w.waiting, at, at+1)
		return flight{}, context.Cause(ctx)
	}
	return flight{time.Now(), w.arrived}, nil
}

func (w *window) width() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return max(w.size, minWindow)
}

// admit lets in as many as there is room for. The caller holds mu.
func (w *window) admit() {
	for ; len(w.waiting) > 0 && w.open < w.size; w.open++ {
		close(w.waiting[0])
		w.waiting = w.waiting[1:]
	}
}

// arrive notes that a piece has made its way, over a link with this round trip.
func (w *window) arrive(f flight, roundTrip time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.arrived++
	took := max(time.Since(f.sent), time.Microsecond)
	rate := float64(w.arrived-f.arrivedBefore) / took.Seconds()
	if rate > w.rate || took > queuedRounds*roundTrip {
		w.rate = rate
	}
	w.measured = time.Now()
	least := min(max(int(w.rate), minWindow), lossyWindow)
	w.size = min(max(int(2*w.rate*roundTrip.Seconds()), least), maxBulk)
}

func (w *window) leave() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.open--
	w.admit()
}
