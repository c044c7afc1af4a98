// Package tally makes sure that nothing is dropped or refused in silence, and
// that no peer can fill the log by making it happen.
package tally

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"golang.org/x/time/rate"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// Tally counts events by reason, and logs them at a bounded rate.
type Tally struct {
	log *slog.Logger

	mu      sync.Mutex
	reasons map[string]*reason
}

type reason struct {
	count uint64
	limit *rate.Limiter
}

// New returns a Tally that writes to log.
func New(log *slog.Logger) *Tally { return &Tally{log: log, reasons: map[string]*reason{}} }

// Note counts one event. The name must be a constant; it is also the log
// line's message. Each line has the count, so a suppressed one still shows.
func (t *Tally) Note(name string, err error, args ...any) {
	t.mu.Lock()
	r := t.reasons[name]
	if r == nil {
		r = &reason{limit: rate.NewLimiter(1, 30)}
		t.reasons[name] = r
	}
	r.count++
	count := r.count
	t.mu.Unlock()
	allowed := r.limit.Allow()
	if allowed {
		t.log.Warn(name, append(args, fault.Attr(err), "count", count)...)
	}
}

// NoteError is Note, unless err is nil or ctx was cancelled. Work that is told to stop fails, and that is no news.
func (t *Tally) NoteError(ctx context.Context, name string, err error, args ...any) {
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		t.Note(name, err, args...)
	}
}

// Counts returns how often each event has happened.
func (t *Tally) Counts() map[string]uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	counts := make(map[string]uint64, len(t.reasons))
	for name, r := range t.reasons {
		counts[name] = r.count
	}
	return counts
}
