package jobs

import (
	"sync"
	"time"
)

const (
	stallTick = 250 * time.Millisecond
	minStall  = 2 * time.Second
	// catchUp is how long after a stall what is read may have waited through it.
	catchUp = time.Second
)

// stallClock dates jobs. Those that lay in the socket while the bridge was
// frozen or held up get the time at which that began, or they would run late.
type stallClock struct {
	mu          sync.Mutex
	last        time.Time // date is called every stallTick
	from, until time.Time // of the latest stall
}

func (c *stallClock) date(now time.Time) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.last.IsZero() && now.Sub(c.last) > minStall {
		c.from, c.until = c.last, now.Add(catchUp)
	}
	c.last = now
	if now.Before(c.until) {
		return c.from
	}
	return now
}

// held notes how long the reader took over a job of that date.
func (c *stallClock) held(date, began, ended time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ended.Sub(began) > minStall {
		c.from, c.until = date, ended.Add(catchUp)
	}
}
