package bus

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/base/wake"
)

// Tails runs a Tail for each of a changing set of fleets. It is safe for concurrent use, once ReaderOf is set.
type Tails struct {
	// ReaderOf's readers run concurrently with each other. Their Live is not used.
	ReaderOf func(fleet string) Reader

	changed wake.Signal

	mu      sync.Mutex
	running map[string]*tail
}

type tail struct {
	tasks  *task.Group
	isLive atomic.Bool
}

// Start reads a fleet's stream until ctx ends or it is stopped, unless that is being done.
func (t *Tails) Start(ctx context.Context, conn *Conn, fleet string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.running[fleet] != nil {
		return
	}
	if t.running == nil {
		t.running = map[string]*tail{}
	}
	started, reader := &tail{tasks: task.NewGroup(ctx)}, t.ReaderOf(fleet)
	reader.Live = func(isLive bool) {
		started.isLive.Store(isLive)
		t.changed.Fire()
	}
	started.tasks.Go(func(ctx context.Context) { conn.Tail(ctx, reader) })
	t.running[fleet] = started
}

// StopIf returns once the readers of the fleets that are not needed have ended.
func (t *Tails) StopIf(isUnneeded func(fleet string) bool) {
	var ending []*tail
	t.mu.Lock()
	for fleet, running := range t.running {
		if isUnneeded(fleet) {
			running.tasks.Cancel()
			ending = append(ending, running)
			delete(t.running, fleet)
		}
	}
	t.mu.Unlock()
	for _, running := range ending {
		running.tasks.Stop()
	}
}

// Stop ends all readers.
func (t *Tails) Stop() { t.StopIf(func(string) bool { return true }) }

// Follow reads the streams of these fleets, and no others.
func (t *Tails) Follow(ctx context.Context, conn *Conn, fleets []string) {
	t.StopIf(func(fleet string) bool { return !slices.Contains(fleets, fleet) })
	for _, fleet := range fleets {
		t.Start(ctx, conn, fleet)
	}
}

// IsLive reports whether a fleet's reader has had all that is stored.
func (t *Tails) IsLive(fleet string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.running[fleet] != nil && t.running[fleet].isLive.Load()
}

// AwaitLive returns once IsLive is true, or with the cause of ctx's end.
func (t *Tails) AwaitLive(ctx context.Context, fleet string) error {
	return t.changed.Until(ctx, func() bool { return t.IsLive(fleet) })
}
