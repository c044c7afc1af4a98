package minionshim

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
	"github.com/saltgate/saltgate/minionshim/internal/journal"
)

// maxQueue leaves room for two links during a move.
const maxQueue = 4 * wire.JobWindow

var (
	errCancelled = errors.New("it was cancelled")
	errOffline   = errors.New("the connection was lost")
)

// queue holds the jobs that gateways have sent and the minion has not been
// given. It empties when the last link ends: the next gateway sends them again,
// less those that were cancelled meanwhile.
type queue struct {
	changed wake.Signal

	mu    sync.Mutex
	links int
	jobs  []*waiting
	last  []byte // id of the last job dealt with
}

type waiting struct {
	wire.Job
	id       message.JobID // unverified
	arrived  time.Time
	manifest uint64 // the version that it was verified against
	from     []*link
	ctx      context.Context
	stop     context.CancelCauseFunc
}

func (q *queue) attach() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.links++
}

func (q *queue) detach() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.links--; q.links == 0 {
		for _, w := range q.jobs {
			w.stop(errOffline)
		}
		q.jobs = nil
	}
}

func (q *queue) push(from *link, job wire.Job) error {
	head, _ := message.PeekJob(job) // verifying it will say what is wrong
	q.mu.Lock()
	defer q.mu.Unlock()
	same := func(w *waiting) bool {
		return bytes.Equal(w.Head, job.Head) && bytes.Equal(w.Sig, job.Sig) && len(w.from) < 64
	}
	if i := slices.IndexFunc(q.jobs, same); i >= 0 {
		q.jobs[i].from = append(slices.DeleteFunc(q.jobs[i].from, (*link).ended), from)
		return nil
	}
	if len(q.jobs) >= maxQueue {
		return fmt.Errorf("%w: the gateway sent more jobs than it was asked for", wire.ErrMalformed)
	}
	w := &waiting{Job: job, id: head.ID, arrived: time.Now(), from: []*link{from}}
	w.ctx, w.stop = context.WithCancelCause(context.Background())
	q.jobs = append(q.jobs, w)
	q.changed.Fire()
	return nil
}

func (q *queue) cancel(id []byte) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, w := range q.jobs {
		if bytes.Equal(w.id[:], id) {
			w.stop(errCancelled)
		}
	}
}

func (q *queue) first(ctx context.Context) (w *waiting, err error) {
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

// finish removes w, unless the queue was emptied meanwhile.
func (q *queue) finish(w *waiting) {
	q.mu.Lock()
	defer q.mu.Unlock()
	w.stop(nil)
	if len(q.jobs) > 0 && q.jobs[0] == w {
		q.jobs, q.last = slices.Delete(q.jobs, 0, 1), slices.Clone(w.id[:])
		for _, l := range w.from {
			l.credit()
		}
	}
}

func (q *queue) cursor(j *journal.Journal) []byte {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.last == nil && j != nil {
		return j.LastID()
	}
	return q.last
}

func (q *queue) size() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.jobs)
}
