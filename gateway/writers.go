package gateway

import (
	"context"
	"slices"
	"sync"

	"github.com/saltgate/saltgate/internal/base/wake"
)

// turnSize is how many sessions a writer takes at once.
const turnSize = 64

// writers is the lines of sessions that have something to write, and the few goroutines that do so. No write waits, so no
// session can hold up another. A session is in line once however much comes for it, which then goes in one write. Each
// fleet has a line, and they take turns, so a job to a large fleet does not hold up a small one.
type writers struct {
	joined wake.Signal

	mu     sync.Mutex
	fleets []*fleet // whose lines are not empty
}

func (w *writers) wake(sessions ...*session) {
	grown := false
	w.mu.Lock()
	for _, s := range sessions {
		isNew := s.isQueued.CompareAndSwap(false, true)
		if !isNew {
			continue
		}
		if len(s.fleet.line) == 0 {
			w.fleets = append(w.fleets, s.fleet)
		}
		s.fleet.line = append(s.fleet.line, s)
		grown = true
	}
	w.mu.Unlock()
	if grown {
		w.joined.Fire()
	}
}

// next fills turn from the line of the fleet that is next, and returns how far.
func (w *writers) next(turn []*session) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.fleets) == 0 {
		return 0
	}
	f := w.fleets[0]
	w.fleets = slices.Delete(w.fleets, 0, 1)
	n := copy(turn, f.line)
	clear(f.line[:n])
	f.line = f.line[n:]
	if len(f.line) > 0 {
		w.fleets = append(w.fleets, f)
	}
	return n
}

func (w *writers) work(ctx context.Context) {
	var turn [turnSize]*session
	var batch []byte
	n := 0
	take := func() bool {
		n = w.next(turn[:])
		return n > 0
	}
	for range w.joined.Whenever(ctx, take) {
		for _, s := range turn[:n] {
			s.isQueued.Store(false)
			batch = s.write(batch[:0])
		}
		clear(turn[:n])
	}
}
