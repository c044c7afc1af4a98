package bridge

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/salt"
)

const (
	maxBatch   = 100
	trialBatch = 10
	// trialHold is how long other returns wait for a trial's outcome, before they go alone.
	trialHold = 5 * time.Second
	// eventLag is how long the event bus may be behind before the bridge asks it.
	eventLag   = 2 * time.Second
	markerWait = time.Minute
)

// errAlone says that a request must go to the master by itself, in the usual way.
var errAlone = errors.New("it cannot share a call")

// batches puts the returns that wait for the master into one _syndic_return,
// which costs it half as much for each, and no sign-in. Salt does not promise that
// to a minion, so the first batch to each master must show on its event bus.
type batches struct {
	changed wake.Signal

	mu      sync.Mutex
	waiting []*waitingReturn // bounded by the exchanges
	trust   trust
	tried   time.Time      // when the trial began
	awaited map[string]int // tags not yet seen on the bus
}

type trust int

const (
	untried trust = iota
	onTrial
	proven
	useless
)

// waitingReturn is one return.
type waitingReturn struct {
	id, jid string
	load    salt.Map
	outcome chan error
}

func (p *waitingReturn) tag() string { return "salt/job/" + p.jid + "/ret/" + p.id }

func (q *batches) update(change func()) {
	q.mu.Lock()
	change()
	q.mu.Unlock()
	q.changed.Fire()
}

func (q *batches) forget() {
	q.update(func() { q.trust = untried })
}

// saw takes an event from the bus.
func (q *batches) saw(e salt.Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.awaited[e.Tag] > 0 {
		q.awaited[e.Tag]--
		q.changed.Fire()
	}
}

// batchReturn returns once the master has taken load, or errAlone.
func (b *bridge) batchReturn(ctx context.Context, id string, load salt.Map) error {
	q, p := &b.batches, &waitingReturn{id, load.Get("jid").Text(), load, make(chan error, 1)}
	if b.NoShortcuts || !b.cached.has(p.jid) || !b.keys.IsFiled(id) || load.Get("resource_id") != nil ||
		b.master.Config().Options.Bool("require_minion_sign_messages", false) {
		return errAlone
	}
	q.update(func() { q.waiting = append(q.waiting, p) })
	select {
	case err := <-p.outcome:
		return err
	case <-ctx.Done():
	}
	q.update(func() {
		if i := slices.Index(q.waiting, p); i >= 0 {
			q.waiting = slices.Delete(q.waiting, i, i+1)
			p.outcome <- master.Untaken(context.Cause(ctx))
		}
	})
	return <-p.outcome
}

// sendBatches takes all that wait each time that it gets a turn. So a master that
// keeps up gets each return alone, as from a minion.
func (b *bridge) sendBatches(ctx context.Context) {
	q := &b.batches
	due := func() bool {
		q.mu.Lock()
		defer q.mu.Unlock()
		return len(q.waiting) > 0 && (q.trust != onTrial || time.Since(q.tried) >= trialHold)
	}
	for n := 0; q.changed.Until(ctx, due) == nil; n++ {
		// Each of these names gets a share of the turns.
		release, err := b.turns.Turn(ctx, master.Reports, master.NoMinion+strconv.Itoa(n%b.master.Config().WorkerThreads))
		if err != nil {
			return
		}
		batch, trust := q.take(b.health.hearsEvents())
		b.workers.Go(func() { b.sendBatch(batch, trust, release) })
	}
}

func (q *batches) take(hearsEvents bool) (batch []*waitingReturn, t trust) {
	q.mu.Lock()
	defer q.mu.Unlock()
	size := maxBatch
	switch t = q.trust; {
	case !hearsEvents, t == useless, t == onTrial:
		size, t = len(q.waiting), useless
	case t == untried && len(q.waiting) > 1:
		size, q.trust, q.tried = trialBatch, onTrial, time.Now()
		time.AfterFunc(trialHold, q.changed.Fire)
	}
	batch = slices.Clone(q.waiting[:min(size, len(q.waiting))])
	q.waiting = slices.Delete(q.waiting, 0, len(batch))
	return batch, t
}

func (b *bridge) sendBatch(batch []*waitingReturn, t trust, release func()) {
	switch {
	case t == useless || len(batch) == 0:
		release()
		for _, p := range batch {
			p.outcome <- errAlone
		}
		return
	case len(batch) == 1:
		defer release()
		batch[0].outcome <- returnError(b.master.Request(b.life, batch[0].id, batch[0].load))
		return
	}
	var tags []string
	for _, p := range batch {
		tags = append(tags, p.tag())
	}
	defer b.batches.expect(tags...)()
	v, err := b.master.Own(b.life, "_syndic_return", salt.Field{Key: "load", Value: syndicLoad(batch)})
	release()
	unsent := master.IsUntaken(err)
	_, said := errors.AsType[*salt.ClearReply](err)
	smooth, after := err == nil && v.IsNil(), t
	// The bus says which were taken, if the master has answered anything but the usual.
	inquire := !unsent && (err == nil || said || errors.Is(err, salt.ErrWrongKey)) && (!smooth || t != proven)
	if inquire {
		err = b.awaitEvents(tags)
	}
	missed := 0
	for _, p := range batch {
		switch {
		case !unsent && b.batches.seen(p.tag()):
			p.outcome <- nil
		case inquire && err == nil:
			missed++
			p.outcome <- errAlone
		default:
			p.outcome <- err
		}
	}
	switch {
	case missed == len(batch) && t != proven, missed > 0 && smooth:
		after = useless
		b.note("returns are not batched", fault.New("nothing is lost, and the master needs more CPU", "the master fired no event for %d of a batch of %d", missed, len(batch)))
	case inquire && err != nil && t != proven:
		after = useless
		b.note("returns are not batched", fault.WithHint(err, "nothing is lost, and the master needs more CPU"))
	case missed == 0 && smooth && err == nil:
		after = proven
	}
	if t == untried {
		b.batches.update(func() {
			if b.batches.trust == onTrial { // or the master has restarted meanwhile
				b.batches.trust = after
			}
		})
	}
}

// syndicLoad keeps the order, and starts a new job where a minion returns twice.
// The master lays each return's own fields over the job's.
func syndicLoad(batch []*waitingReturn) salt.Value {
	var jobs []salt.Value
	var returns salt.Map
	for i, p := range batch {
		returns = append(returns, salt.Field{Key: p.id, Value: p.load.With("ts", salt.Int(time.Now().Unix())).Pack()})
		if next := batch[min(i+1, len(batch)-1)]; next == p || next.jid != p.jid || returns.Get(next.id) != nil {
			jobs = append(jobs, salt.Map{{Key: "id", Value: salt.Str(master.BridgeID)}, {Key: "jid", Value: salt.Str(p.jid)}, {Key: "return", Value: returns.Pack()}}.Pack())
			returns = nil
		}
	}
	return salt.List(jobs...)
}

// expect counts the tags down as they come, until forget.
func (q *batches) expect(tags ...string) (forget func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.awaited == nil {
		q.awaited = map[string]int{}
	}
	for _, tag := range tags {
		q.awaited[tag]++
	}
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		for _, tag := range tags {
			delete(q.awaited, tag)
		}
	}
}

func (q *batches) seen(tag string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	left, expected := q.awaited[tag]
	return expected && left == 0
}

func (q *batches) await(ctx context.Context, limit time.Duration, tags ...string) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return q.changed.Until(ctx, func() bool { return !slices.ContainsFunc(tags, func(tag string) bool { return !q.seen(tag) }) })
}

// awaitEvents returns nil once each of the tags has come or never will, which is
// when an event that was fired after them has.
func (b *bridge) awaitEvents(tags []string) error {
	q := &b.batches
	if q.await(b.life, eventLag, tags...) == nil {
		return nil
	}
	marker := "saltgate/marker/" + rand.Text()
	defer q.expect(marker)()
	_, err := b.master.Own(b.life, "_minion_event", salt.Field{Key: "events", Value: salt.List(event(marker))})
	if err != nil || q.await(b.life, markerWait, marker) != nil {
		return errors.New("the master's event bus does not say whether it took a batch")
	}
	_ = q.await(b.life, eventLag, tags...) // another worker may have fired them
	return nil
}
