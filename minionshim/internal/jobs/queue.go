package jobs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/minionshim/internal/uplink"
)

// maxQueue leaves room for two links during a move.
const maxQueue = 4 * wire.JobWindow

var (
	errCancelled = errors.New("it was cancelled")
	errOffline   = errors.New("the connection was lost")
)

// Queue holds the jobs that gateways have sent and the minion has not been
// given. It empties when the last link ends: the next gateway sends them again,
// less those that were cancelled meanwhile.
type Queue struct {
	changed wake.Signal

	mu     sync.Mutex
	links  int
	linked time.Time
	// isCloned lasts until the last link ends. The other host may have run any job, also one from after that link began.
	isCloned bool
	jobs     []*Job
	last     []byte // id of the last job dealt with
}

// Job is one that waits in a Queue.
type Job struct {
	wire.Job
	id       message.JobID // unverified
	arrived  time.Time
	linked   time.Time // since when the shim had been connected then, without a break and without a clone
	manifest uint64    // the version that it was verified against
	from     []*uplink.Link
	ctx      context.Context
	stop     context.CancelCauseFunc
}

// Attach implements uplink.Jobs.
func (q *Queue) Attach() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.links == 0 {
		q.linked, q.isCloned = time.Now(), false
	}
	q.links++
}

// Warned implements uplink.Jobs.
func (q *Queue) Warned() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.isCloned = true
}

// Detach implements uplink.Jobs.
func (q *Queue) Detach() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.links--
	if q.links == 0 {
		for _, w := range q.jobs {
			w.stop(errOffline)
		}
		q.jobs = nil
	}
}

// Push implements uplink.Jobs. A job that two links have sent waits once.
func (q *Queue) Push(from *uplink.Link, job wire.Job) error {
	head, _ := message.PeekJob(job) // verifying it will say what is wrong
	q.mu.Lock()
	defer q.mu.Unlock()
	same := func(w *Job) bool {
		return bytes.Equal(w.Head, job.Head) && bytes.Equal(w.Sig, job.Sig) && len(w.from) < 64
	}
	if i := slices.IndexFunc(q.jobs, same); i >= 0 {
		q.jobs[i].from = append(slices.DeleteFunc(q.jobs[i].from, (*uplink.Link).Ended), from)
		return nil
	}
	if len(q.jobs) >= maxQueue {
		return fmt.Errorf("%w: the gateway sent more jobs than it was asked for", wire.ErrMalformed)
	}
	w := &Job{Job: job, id: head.ID, arrived: time.Now(), linked: q.linked, from: []*uplink.Link{from}}
	if q.isCloned {
		w.linked = w.arrived
	}
	w.ctx, w.stop = context.WithCancelCause(context.Background())
	q.jobs = append(q.jobs, w)
	q.changed.Fire()
	return nil
}

// Cancel implements uplink.Jobs.
func (q *Queue) Cancel(id []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, w := range q.jobs {
		if bytes.Equal(w.id[:], id) {
			w.stop(errCancelled)
		}
	}
}

// First waits for a job, and leaves it in the queue.
func (q *Queue) First(ctx context.Context) (w *Job, err error) {
	err = q.changed.Until(ctx, func() bool {
		q.mu.Lock()
		defer q.mu.Unlock()
		if len(q.jobs) > 0 {
			w = q.jobs[0]
		}
		return w != nil
	})
	return w, errors.Join(err, ctx.Err())
}

// Finish removes w, unless the queue was emptied meanwhile.
func (q *Queue) Finish(w *Job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	w.stop(nil)
	if len(q.jobs) > 0 && q.jobs[0] == w {
		q.jobs = slices.Delete(q.jobs, 0, 1)
		q.last = slices.Clone(w.id[:])
		for _, l := range w.from {
			l.Credit()
		}
	}
}

// Size returns how many jobs wait.
func (q *Queue) Size() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.jobs)
}

// LastID returns the id of the last job that was dealt with, or nil. A gateway goes on after it.
func (q *Queue) LastID() []byte {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.last
}
