package returns

import (
	"context"
	"strings"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/history"
)

const (
	maxDirect = 250
	// stampRoom is what an event has beside the return.
	stampRoom = 64
)

// Direct does what a master's worker would do with a return: it stores it in the job cache, and fires its event. That
// takes a master that uses the fleet's history. Its exported fields are set before Run.
type Direct struct {
	Bus   *master.Bus
	Store func(context.Context, []history.Record) error
	IsOn  func() bool
	// Cached has the jobs that are in the history, and whose returns belong there.
	Cached JobCache

	waiting chan *waitingReturn
}

// NewDirect returns one that must be run.
func NewDirect(bus *master.Bus, isOn func() bool) *Direct {
	return &Direct{Bus: bus, IsOn: isOn, waiting: make(chan *waitingReturn)}
}

// canTake leaves to the master each return with which that would do more.
func (d *Direct) canTake(r Return) bool {
	if !d.IsOn() || !d.Cached.has(r.jid()) || r.Load.Get("return") == nil {
		return false
	}
	function, isText := r.Load.Get("fun").Bytes()
	code, isNumber := r.Load.Get("retcode").Int()
	firesMore := !isText || strings.HasPrefix(string(function), "state.") && (!isNumber || code != 0) // one for each failed state
	load := r.Load.Pack()
	return !firesMore && len(load)+stampRoom <= d.Bus.Features().MaxEventSize && load.IsPlain()
}

// send returns once r is stored and on the master's bus, or errNotBatched.
func (d *Direct) send(ctx context.Context, r Return) error {
	w := &waitingReturn{Return: r, outcome: make(chan error, 1)}
	select {
	case d.waiting <- w:
		return <-w.outcome
	case <-ctx.Done():
		return master.Untaken(context.Cause(ctx))
	}
}

// Run takes all that wait at once, until ctx ends.
func (d *Direct) Run(ctx context.Context) {
	for {
		batch := wake.Gather(ctx, d.waiting, maxDirect)
		if batch == nil {
			return
		}
		fired, err := d.deliver(ctx, batch)
		for i, w := range batch {
			if i < fired {
				w.outcome <- nil
			} else {
				w.outcome <- err
			}
		}
		letMoreGather(ctx, len(batch), maxDirect)
	}
}

// deliver stores first. A return that is stored twice counts once, and one that is fired twice does not.
func (d *Direct) deliver(ctx context.Context, batch []*waitingReturn) (fired int, err error) {
	var records []history.Record
	for _, w := range batch {
		records = append(records, recordOf(w.Return))
	}
	if err := d.Store(ctx, records); err != nil {
		return 0, errNotBatched
	}
	stamp := d.Bus.Stamp()
	var events []salt.Event
	for _, w := range batch {
		events = append(events, salt.Event{Tag: w.tag(), Data: w.Load.With(stamp.Key, stamp.Value).Pack()})
	}
	fired, err = d.Bus.Fire(ctx, events...)
	if master.IsUntaken(err) {
		return fired, errNotBatched
	}
	return fired, err
}

// recordOf keeps what Salt's own job cache keeps.
func recordOf(r Return) history.Record {
	var kept salt.Map
	for _, key := range []string{"return", "retcode", "success", "out"} {
		if value := r.Load.Get(key); value != nil {
			kept = append(kept, salt.Field{Key: key, Value: value})
		}
	}
	return history.Record{Kind: history.Return, JID: r.jid(), Minion: r.Minion, Data: []byte(kept.Pack())}
}
