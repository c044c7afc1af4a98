package events

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/guard"
	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/sealed"
)

const cursorFile = "copies.json"

// Receiver fires copies of the other masters' events. Its exported fields are set before Run.
type Receiver struct {
	Bridge   string
	StateDir string
	Store    sealed.Store
	Bus      *master.Bus
	Copied   *atomic.Uint64
	Tally    *tally.Tally

	changed wake.Signal
	isLive  atomic.Bool
	newest  map[string]batch // of each boot, less its events; Run's own

	mu     sync.Mutex
	cursor cursor
}

// cursor is the last message that one run of the master has been given.
type cursor struct {
	statedir.Format
	MasterStarted time.Time `json:"master_started"`
	Seq           uint64    `json:"seq"`
	Stored        time.Time `json:"stored"`
}

func (r *Receiver) position() cursor {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.cursor
}

func (r *Receiver) moveTo(c cursor) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cursor = c
	r.changed.Fire()
}

func (r *Receiver) lastSeq(ctx context.Context) (uint64, error) {
	return r.Store.Conn.LastSeq(ctx, bus.Events.Of(r.Store.Fleet))
}

// Begin settles where Run starts. A master that has been running gets what it has missed, and a new one only what is new.
func (r *Receiver) Begin(ctx context.Context, masterStarted time.Time) error {
	saved, err := statedir.ReadJSON[cursor](filepath.Join(r.StateDir, cursorFile))
	if err == nil && saved.MasterStarted.Equal(masterStarted) {
		r.moveTo(saved)
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, orderWait)
	defer cancel()
	last, err := r.lastSeq(ctx)
	r.moveTo(cursor{Format: statedir.Current, MasterStarted: masterStarted, Seq: last})
	return err
}

// Run fires copies until ctx ends.
func (r *Receiver) Run(ctx context.Context) {
	saving := task.NewGroup(context.WithoutCancel(ctx)) // outlasts the last batch
	saving.Go(r.keepCursor)
	defer saving.Stop()
	defer r.isLive.Store(false)
	opener := r.Store.NewOpener()
	r.Store.Conn.Tail(ctx, bus.Reader{
		Stream: bus.Events.Of(r.Store.Fleet), Filter: bus.Events.Subject(r.Store.Fleet, subject),
		Each: func(m bus.Stored) { r.take(ctx, opener, m) },
		Live: r.isLive.Store,
	})
}

func (r *Receiver) keepCursor(ctx context.Context) {
	var saved cursor
	save := func() {
		now := r.position()
		if now == saved {
			return
		}
		saved = now
		r.Tally.NoteError(ctx, "place among the copies not saved", statedir.WriteJSON(filepath.Join(r.StateDir, cursorFile), now))
	}
	retry.Every(ctx, time.Second, save)
	save()
}

func (r *Receiver) take(ctx context.Context, opener *sealed.Opener, m bus.Stored) {
	at := r.position()
	// A stream that has begun anew has low numbers again.
	isNew := m.Seq > at.Seq || r.isLive.Load() || !at.Stored.IsZero() && m.Time.After(at.Stored)
	if !isNew || ctx.Err() != nil {
		return
	}
	err := r.fire(ctx, opener, m)
	if ctx.Err() != nil && master.IsUntaken(err) { // for the next run
		return
	}
	r.Tally.NoteError(ctx, "copies of events not fired", err)
	at.Seq, at.Stored = m.Seq, m.Time
	r.moveTo(at)
}

func (r *Receiver) fire(ctx context.Context, opener *sealed.Opener, m bus.Stored) error {
	plain, err := opener.Open(ctx, m)
	if plain == nil {
		return err
	}
	b, err := pack.Decode[batch](plain)
	if err != nil || b.Bridge == r.Bridge || b.Number <= r.newest[b.Boot].Number {
		return err
	}
	if time.Since(b.Sent) > 2*bus.EventsLast {
		return fmt.Errorf("those of %s are %s old, so they are a replay", b.Bridge, time.Since(b.Sent).Round(time.Second))
	}
	// Once begun, a batch is fired to its end. A part of it could not be told from the whole later.
	fired, err := r.Bus.Fire(context.WithoutCancel(ctx), r.marked(b)...)
	r.Copied.Add(uint64(fired))
	if fired > 0 || !master.IsUntaken(err) {
		r.remember(b)
	}
	return err
}

func (r *Receiver) remember(b batch) {
	if r.newest == nil {
		r.newest = map[string]batch{}
	}
	maps.DeleteFunc(r.newest, func(_ string, old batch) bool { return time.Since(old.Sent) > 2*bus.EventsLast })
	b.Events = nil
	r.newest[b.Boot] = b
}

func (r *Receiver) marked(b batch) (copies []salt.Event) {
	hasOwnReactor := r.Bus.Features().HasOwnReactor
	for _, event := range b.Events {
		data := event.Data.WithField(guard.CopyMark, salt.Str(b.Bridge))
		if hasOwnReactor { // that knows only Salt's own mark
			data = data.Replacing("user", salt.Str("Reactor"))
		}
		copies = append(copies, salt.Event{Tag: event.Tag, Data: data})
	}
	return copies
}

// awaitSeq returns once the master has been given that message.
func (r *Receiver) awaitSeq(ctx context.Context, seq uint64) error {
	return r.changed.Until(ctx, func() bool { return r.position().Seq >= seq })
}
