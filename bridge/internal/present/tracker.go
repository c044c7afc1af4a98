package present

import (
	"maps"
	"time"
)

const (
	// lostAfter outlasts a move to another gateway, so that causes no event.
	lostAfter   = 10 * time.Second
	longestWait = 2 * time.Minute
)

// tracker counts a minion as present for a while after it has left. The zero value is ready.
type tracker struct {
	connected map[string]string
	left      map[string]*departure
	present   map[string]bool // those of both; replaced, never changed
}

// departure is shared by the minions that left together, as when their gateway dies. None of them is lost while
// others are still coming back.
type departure struct{ began, lastReturn time.Time }

// update takes the ids that are connected now.
func (t *tracker) update(connected map[string]string) {
	now := time.Now()
	latest := &departure{began: now, lastReturn: now}
	if t.left == nil {
		t.left = map[string]*departure{}
	}
	for id := range t.connected {
		if _, stayed := connected[id]; !stayed {
			t.left[id] = latest
		}
	}
	t.connected = connected
	t.present = make(map[string]bool, len(connected))
	for id := range connected {
		t.present[id] = true
	}
	for id, d := range t.left {
		if t.present[id] {
			d.lastReturn = now
			delete(t.left, id)
		}
		t.present[id] = true
	}
}

// endWaits gives up on those that have been away too long, and reports whether there were any.
func (t *tracker) endWaits() bool {
	before := len(t.left)
	maps.DeleteFunc(t.left, func(_ string, d *departure) bool {
		return time.Since(d.lastReturn) > lostAfter || time.Since(d.began) > longestWait
	})
	return len(t.left) < before
}

func (t *tracker) restartWaits() {
	for _, d := range t.left {
		*d = departure{began: time.Now(), lastReturn: time.Now()}
	}
}
