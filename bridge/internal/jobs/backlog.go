package jobs

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/guard"
	"github.com/saltgate/saltgate/bridge/internal/trial"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/metrics"
)

const (
	maxBacklog      = 10_000
	maxBacklogBytes = 2 * message.MaxSize
)

// job is a load that the master has published.
type job struct {
	load salt.Map
	read time.Time
	note *note // nil if the master has left none

	wasMissed bool       // so it comes from its note
	minions   salt.Value // whom the master then expects

	called []string // if it is the bridge's own call to these minions
}

func (j job) jid() string { return j.load.Get("jid").Text() }

// firstArgument returns "" unless the job is of that function.
func (j job) firstArgument(function string) string {
	if j.load.Get("fun").Text() != function {
		return ""
	}
	for argument := range j.load.Get("arg").Items() {
		return argument.Text()
	}
	return ""
}

// polls returns the jid after which the job asks, if it is Salt's own way of waiting for one.
func (j job) polls() string {
	jid := j.firstArgument("saltutil.find_job")
	if guard.CheckJID(jid) != nil {
		return ""
	}
	return jid
}

func (j job) isTrial() bool { return j.firstArgument(trial.Function) == trial.Mark }

func (j job) size() (size int) {
	for _, field := range j.load {
		size += len(field.Value)
	}
	return size
}

// Backlog holds the jobs that JetStream has not acknowledged, and counts those that it never will.
type Backlog struct {
	lost    *atomic.Uint64
	tally   *tally.Tally
	changed wake.Signal

	mu    sync.Mutex
	jobs  []job
	bytes int
	moved time.Time // when the first of them became the first
}

// NewBacklog returns an empty one.
func NewBacklog(meters metrics.Part, problems *tally.Tally) *Backlog {
	b := &Backlog{lost: meters.Counter("jobs_lost_total", "Jobs of the master that never reached NATS."), tally: problems}
	meters.Gauge("jobs_waiting", "Jobs that NATS has yet to store.", func() float64 { return float64(b.Len()) })
	return b
}

// Len returns how many jobs wait.
func (b *Backlog) Len() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.jobs)
}

// Wait returns how long jobs have been waiting with none of them stored.
func (b *Backlog) Wait() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.jobs) == 0 {
		return 0
	}
	return time.Since(b.moved)
}

// NoteAbandoned logs each job that still waits as the bridge stops.
func (b *Backlog) NoteAbandoned(why error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, j := range b.jobs {
		if j.note == nil && j.called == nil { // or the next run takes it up
			b.tally.Note("job lost before it was queued", why, "jid", j.jid())
		}
	}
}

func (b *Backlog) noteLost(ctx context.Context, why error, args ...any) {
	b.lost.Add(1)
	b.tally.NoteError(ctx, "job lost before it was queued", why, args...)
}

func (b *Backlog) push(j job) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.jobs) >= maxBacklog || b.bytes+j.size() > maxBacklogBytes {
		return fault.New("mend NATS, and run it again", "job %.64q found %d others waiting for NATS", j.jid(), len(b.jobs))
	}
	if len(b.jobs) == 0 {
		b.moved = time.Now()
	}
	b.jobs = append(b.jobs, j)
	b.bytes += j.size()
	b.changed.Fire()
	return nil
}

// first waits for a job, and leaves it in the backlog.
func (b *Backlog) first(ctx context.Context) (job, error) {
	if err := b.changed.Until(ctx, func() bool { return b.Len() > 0 }); err != nil {
		return job{}, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.jobs[0], ctx.Err()
}

func (b *Backlog) pop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.bytes -= b.jobs[0].size()
	b.jobs[0] = job{}
	b.jobs, b.moved = b.jobs[1:], time.Now()
}
