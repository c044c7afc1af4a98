package returns

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/salt"
)

const (
	maxBatch   = 100
	trialBatch = 10
	// trialHold is how long other returns wait for a trial's outcome, before they go alone.
	trialHold = 5 * time.Second
)

// errNotBatched says that a return must go to the master by itself, in the usual way.
var errNotBatched = errors.New("it cannot share a call")

// support is what is known of the master's taking batches.
type support int

const (
	untried support = iota
	onTrial
	supported
	unsupported
)

// Batcher puts the returns that wait for the master into one _syndic_return, which costs it half as much for each,
// and no sign-in. Salt does not promise that to a minion, so the first batch to each master must show on its event
// bus. The exported fields are set before Run.
type Batcher struct {
	Master      Master
	Turns       *master.Scheduler
	HearsEvents func() bool
	Tally       *tally.Tally

	events  eventWatch
	changed wake.Signal

	mu       sync.Mutex
	waiting  []*waitingReturn // bounded by the exchanges
	support  support
	trialled time.Time
}

type waitingReturn struct {
	Return
	outcome chan error
}

func (w *waitingReturn) tag() string { return "salt/job/" + w.jid() + "/ret/" + w.Minion }

func (b *Batcher) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
	b.changed.Fire()
}

// Reset asks for a new trial, as the master may be of another release.
func (b *Batcher) Reset() { b.update(func() { b.support = untried }) }

// TakeEvent takes in an event of the master's.
func (b *Batcher) TakeEvent(event salt.Event) { b.events.saw(event.Tag) }

// send returns once the master has taken r, or errNotBatched.
func (b *Batcher) send(ctx context.Context, r Return) error {
	w := &waitingReturn{Return: r, outcome: make(chan error, 1)}
	b.update(func() { b.waiting = append(b.waiting, w) })
	select {
	case err := <-w.outcome:
		return err
	case <-ctx.Done():
	}
	b.update(func() {
		if i := slices.Index(b.waiting, w); i >= 0 {
			b.waiting = slices.Delete(b.waiting, i, i+1)
			w.outcome <- master.Untaken(context.Cause(ctx))
		}
	})
	return <-w.outcome
}

// Run takes all that wait each time that it gets a turn. So a master that keeps up gets each return alone, as from
// a minion, unless that would take a sign-in, which costs both ends more than many returns do.
func (b *Batcher) Run(ctx context.Context) {
	var sending sync.WaitGroup
	defer sending.Wait()
	for n := 0; ; n++ {
		if err := b.changed.Until(ctx, b.isDue); err != nil {
			return
		}
		// Each of these names gets a share of the turns.
		name := master.NoMinion + strconv.Itoa(n%b.Master.Config().WorkerThreads)
		release, err := b.Turns.Turn(ctx, master.Reports, name)
		if err != nil {
			return
		}
		batch, known := b.take(b.HearsEvents())
		sending.Go(func() { b.sendTaken(ctx, batch, known, release) })
		letMoreGather(ctx, len(batch), maxBatch)
	}
}

func (b *Batcher) isDue() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiting) > 0 && (b.support != onTrial || time.Since(b.trialled) >= trialHold)
}

// take returns the next batch, and what was known of the master as it was taken.
func (b *Batcher) take(hearsEvents bool) (batch []*waitingReturn, known support) {
	b.mu.Lock()
	defer b.mu.Unlock()
	known = b.support
	size := maxBatch
	switch {
	case !hearsEvents, known == unsupported, known == onTrial:
		size = len(b.waiting)
		known = unsupported
	case known == untried && len(b.waiting) > 1:
		size = trialBatch
		b.support = onTrial
		b.trialled = time.Now()
		time.AfterFunc(trialHold, b.changed.Fire)
	}
	batch = slices.Clone(b.waiting[:min(size, len(b.waiting))])
	b.waiting = slices.Delete(b.waiting, 0, len(batch))
	return batch, known
}

func (b *Batcher) sendTaken(ctx context.Context, batch []*waitingReturn, known support, release func()) {
	switch {
	case known == unsupported || len(batch) == 0:
		release()
		for _, w := range batch {
			w.outcome <- errNotBatched
		}
	case len(batch) == 1 && (known != supported || b.Master.IsSignedIn(batch[0].Minion)):
		batch[0].outcome <- errorOf(b.Master.Request(ctx, batch[0].Minion, batch[0].Load))
		release()
	default:
		learnt := b.sendBatch(ctx, batch, known, release)
		if known == untried {
			b.endTrial(learnt)
		}
	}
}

func (b *Batcher) endTrial(learnt support) {
	b.update(func() {
		if b.support == onTrial { // or the master has restarted meanwhile
			b.support = learnt
		}
	})
}

// sendBatch gives each return its outcome, and returns what is now known of the master.
func (b *Batcher) sendBatch(ctx context.Context, batch []*waitingReturn, known support, release func()) support {
	var tags []string
	for _, w := range batch {
		tags = append(tags, w.tag())
	}
	forget := b.events.expect(tags...)
	defer forget()
	answer, err := b.Master.Own(ctx, "_syndic_return", salt.Field{Key: "load", Value: syndicLoad(batch)})
	release()

	_, isClear := errors.AsType[*salt.ClearReply](err)
	wasSent := !master.IsUntaken(err)
	wasAnswered := wasSent && (isClear || master.WasTaken(err))
	isUsualAnswer := err == nil && answer.IsNil()
	// The bus says which were taken, unless a master that is known to take batches has answered as usual.
	asksBus := wasAnswered && (!isUsualAnswer || known != supported)
	if asksBus {
		err = b.events.settle(ctx, b.Master, tags)
	}
	missed := 0
	for _, w := range batch {
		switch {
		case wasSent && b.events.hasSeen(w.tag()):
			w.outcome <- nil
		case asksBus && err == nil:
			missed++
			w.outcome <- errNotBatched
		default:
			w.outcome <- err
		}
	}

	const hint = "nothing is lost, and the master needs more CPU"
	switch {
	case missed == len(batch) && known != supported, missed > 0 && isUsualAnswer:
		b.Tally.NoteError(
			ctx, "returns are not batched", fault.New(hint, "the master fired no event for %d of a batch of %d", missed, len(batch)),
		)
		return unsupported
	case asksBus && err != nil && known != supported:
		b.Tally.NoteError(ctx, "returns are not batched", fault.WithHint(err, hint))
		return unsupported
	case missed == 0 && isUsualAnswer && err == nil:
		return supported
	}
	return known
}

// syndicLoad keeps the order, and starts a new job where a minion returns twice. The master lays each return's own
// fields over the job's.
func syndicLoad(batch []*waitingReturn) salt.Value {
	var jobs []salt.Value
	var returns salt.Map
	for i, w := range batch {
		returns = append(returns, salt.Field{Key: w.Minion, Value: w.Load.With("ts", salt.Int(time.Now().Unix())).Pack()})
		isLast := i == len(batch)-1
		if !isLast && batch[i+1].jid() == w.jid() && returns.Get(batch[i+1].Minion) == nil {
			continue
		}
		job := salt.Map{
			{Key: "id", Value: salt.Str(master.BridgeID)},
			{Key: "jid", Value: salt.Str(w.jid())},
			{Key: "return", Value: returns.Pack()},
		}
		jobs = append(jobs, job.Pack())
		returns = nil
	}
	return salt.List(jobs...)
}
