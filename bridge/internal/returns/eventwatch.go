package returns

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/wake"
)

const (
	// eventLag is how long the event bus may be behind before the bridge asks it.
	eventLag   = 2 * time.Second
	markerWait = time.Minute
)

// eventWatch tells which of some expected events the master has fired. The zero value is ready.
type eventWatch struct {
	changed wake.Signal

	mu      sync.Mutex
	awaited map[string]int // how many of each tag have yet to come
}

// expect counts the tags down as they come, until forget.
func (w *eventWatch) expect(tags ...string) (forget func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.awaited == nil {
		w.awaited = map[string]int{}
	}
	for _, tag := range tags {
		w.awaited[tag]++
	}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, tag := range tags {
			delete(w.awaited, tag)
		}
	}
}

func (w *eventWatch) saw(tag string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.awaited[tag] > 0 {
		w.awaited[tag]--
		w.changed.Fire()
	}
}

func (w *eventWatch) hasSeen(tag string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	left, expected := w.awaited[tag]
	return expected && left == 0
}

func (w *eventWatch) await(ctx context.Context, limit time.Duration, tags ...string) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	isMissing := func(tag string) bool { return !w.hasSeen(tag) }
	return w.changed.Until(ctx, func() bool { return !slices.ContainsFunc(tags, isMissing) })
}

// settle returns nil once each of the tags has come or never will, which is when an event that was fired after them has.
func (w *eventWatch) settle(ctx context.Context, to Master, tags []string) error {
	err := w.await(ctx, eventLag, tags...)
	if err == nil {
		return nil
	}
	marker := master.MarkerTag + rand.Text()
	forget := w.expect(marker)
	defer forget()
	err = to.Fire(ctx, master.Event(marker))
	if err == nil {
		err = w.await(ctx, markerWait, marker)
	}
	if err != nil {
		return errors.New("the master's event bus does not say whether it took a batch")
	}
	_ = w.await(ctx, eventLag, tags...) // another worker may have fired them
	return nil
}
