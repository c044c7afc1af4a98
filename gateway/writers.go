package gateway

import (
	"context"
	"sync"

	"github.com/saltgate/saltgate/internal/base/wake"
)

// turnSize is how many sessions a writer takes at once.
const turnSize = 64

// writers is the line of sessions that have something to write, and the few
// goroutines that do so. No write waits, so no session can hold up another. A
// session is in line once however much comes for it, which then goes in one write.
type writers struct {
	joined wake.Signal

	mu   sync.Mutex
	line []*session
}

func (w *writers) wake(sessions ...*session) {
	w.mu.Lock()
	before := len(w.line)
	for _, s := range sessions {
		isNew := s.isQueued.CompareAndSwap(false, true)
		if isNew {
			w.line = append(w.line, s)
		}
	}
	grown := len(w.line) > before
	w.mu.Unlock()
	if grown {
		w.joined.Fire()
	}
}

func (w *writers) work(ctx context.Context) {
	var turn [turnSize]*session
	var batch []byte
	n := 0
	take := func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		n = copy(turn[:], w.line)
		clear(w.line[:n])
		w.line = w.line[n:]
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
