package bridge

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/bridge/internal/guard"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/target"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	maxBacklog      = 10_000
	maxBacklogBytes = 2 * message.MaxSize
	// A body up to maxInline travels with its head; shims fetch a larger one.
	maxInline = 16 << 10
	// keysWait is how long a job waits for a bridge that is still starting.
	keysWait = time.Minute
)

type published struct {
	load salt.Map
	read time.Time
}

func (p published) size() (size int) {
	for _, f := range p.load {
		size += len(f.Value)
	}
	return size
}

// backlog holds the jobs that JetStream has not acknowledged.
type backlog struct {
	changed wake.Signal

	mu    sync.Mutex
	jobs  []published
	bytes int
}

func (q *backlog) push(p published) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.jobs) >= maxBacklog || q.bytes+p.size() > maxBacklogBytes {
		return fault.New("mend NATS, and run it again", "job %.64q found %d others waiting for NATS", p.load.Get("jid").Text(), len(q.jobs))
	}
	q.jobs, q.bytes = append(q.jobs, p), q.bytes+p.size()
	q.changed.Fire()
	return nil
}

func (q *backlog) first() (published, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.jobs) == 0 {
		return published{}, false
	}
	return q.jobs[0], true
}

func (q *backlog) all() []published {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Clone(q.jobs)
}

func (q *backlog) pop() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.bytes -= q.jobs[0].size()
	q.jobs[0], q.jobs = published{}, q.jobs[1:]
}

func (b *bridge) publishJobs(ctx context.Context) {
	var p published
	var issued time.Time
	for b.jobs.changed.Until(ctx, func() (ok bool) { p, ok = b.jobs.first(); return ok }) == nil && ctx.Err() == nil {
		// Shims refuse a job that is not later than the one before.
		if issued = issued.Add(time.Microsecond); p.read.Round(0).After(issued) {
			issued = p.read.Round(0)
		}
		b.lose(b.publish(ctx, p.load, issued), "jid", fmt.Sprintf("%.64s", p.load.Get("jid").Text()))
		b.jobs.pop()
	}
}

func (b *bridge) activeMinions() (ids []string) {
	for id, active := range b.roster.Minions() {
		if active {
			ids = append(ids, id)
		}
	}
	return ids
}

func (b *bridge) publish(ctx context.Context, load salt.Map, issued time.Time) error {
	var keys *fleetKeys
	wait, cancel := context.WithDeadline(ctx, issued.Add(keysWait))
	defer cancel()
	if b.health.changed.Until(wait, func() bool { keys = b.fleetKeys.Load(); return keys != nil }) != nil {
		return errNoKeys
	}
	m := keys.manifest.Value
	head := message.JobHead{
		JID: load.Get("jid").Text(), Fleet: m.Fleet, Bridge: b.name.ID, Manifest: keys.manifest.Version,
		Epoch: m.Epoch, Issued: issued, Expires: issued.Add(m.JobExpiry),
	}
	if err := guard.CheckJID(head.JID); err != nil {
		return err
	}
	job, err := keys.sealJob(&head, load)
	if err != nil {
		return err
	}
	hint := target.Of(load, func(yield func(string) bool) { slices.Values(b.activeMinions())(yield) })
	if time.Now().After(head.Expires) {
		return fault.New("run it again", "the bridge was held up for longer than the job's expiry of %s", m.JobExpiry)
	}
	ctx, cancel = context.WithDeadline(ctx, head.Expires)
	defer cancel()
	// The ledger comes first, so that every queued job has a verdict.
	entry := bus.LedgerEntry{Job: &head.ID, Bridge: head.Bridge, Issued: issued, Expires: head.Expires, Target: &hint}
	if err := b.record(ctx, bus.JobEntry, head.JID, entry); err != nil {
		return err
	}
	if len(job.Body) > maxInline {
		var pieces errgroup.Group
		pieces.SetLimit(8)
		for i := range message.Pieces(len(job.Body)) {
			pieces.Go(func() error {
				return b.queue(ctx, bus.Piece(m.Fleet, head.ID, i), message.Piece(job.Body, i), head.Expires)
			})
		}
		if err := pieces.Wait(); err != nil {
			return err
		}
		job.Body = nil
	}
	if err := b.queue(ctx, bus.Jobs(m.Fleet), bus.Encode(bus.JobMessage{Job: &job, Target: hint}), head.Expires); err != nil {
		return err
	}
	b.meters.jobs.Add(1)
	b.Log.Info("job queued", "jid", head.JID, "expires", head.Expires)
	return nil
}

// sealJob refuses an epoch that has no key, as anybody could open what is sealed
// under an empty one.
func (k *fleetKeys) sealJob(head *message.JobHead, load salt.Map) (wire.Job, error) {
	jobKey, ok := k.ring.JobKey(head.Epoch)
	if !ok {
		return wire.Job{}, fault.New("see `saltgate status`, and run the job again", "the fleet has no key for epoch %d", head.Epoch.Fleet)
	}
	return message.SealJob(head, load.Pack(), jobKey, k.self.Key)
}

func (b *bridge) queue(ctx context.Context, subject string, data []byte, expires time.Time) error {
	return b.insist(ctx, func() error { return b.conn.StoreUntil(ctx, subject, data, expires) })
}

func (b *bridge) record(ctx context.Context, kind bus.LedgerKind, jid string, entry bus.LedgerEntry) error {
	return b.insist(ctx, func() error { return b.conn.Store(ctx, bus.Ledger(b.name.Fleet, kind, jid), bus.Encode(entry)) })
}

// insist stores until ctx ends. Readers drop a second copy.
func (b *bridge) insist(ctx context.Context, store func() error) error {
	for {
		err := store()
		if err == nil || !retry.Sleep(ctx, time.Second) {
			return err
		}
		b.note("job waits for NATS", err)
	}
}
