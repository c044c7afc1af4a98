package jobs

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/journal"
	"github.com/saltgate/saltgate/minionshim/internal/procs"
)

const (
	// startTime is how long a job's process is looked for. A minion starts none for a job that is not meant for it.
	startTime = time.Minute
	// returnTime is how long a return may take to come through the daemon, after its process has ended.
	returnTime = 3 * time.Second
	maxWatched = 2000
)

// EndWatch notices a job whose process has ended with no return: by saltutil.kill_job, for lack of memory, or with its host.
// Its exported fields are set before its first use.
type EndWatch struct {
	Journal *journal.Journal
	// Running returns the process id of each job that Salt runs, by its jid.
	Running func() map[string]int

	mu      sync.Mutex
	watched map[string]*watched
}

type watched struct {
	process procs.Process // once it has been seen
	seen    time.Time     // when it was delivered, and then when it was last alive
}

// delivering is called just before the minion gets a job.
func (w *EndWatch) delivering(jid string, load salt.Map) {
	if strings.HasPrefix(load.Get("fun").Text(), "saltutil.") { // which may end a job that has not been seen yet
		w.look()
	}
	for argument := range load.Get("arg").Items() {
		if argument.Get("queue") != nil || strings.HasPrefix(argument.Text(), "queue=") { // such a state run may leave, and run later under the same jid
			return
		}
	}
	w.watch(jid, procs.Process{})
}

func (w *EndWatch) watch(jid string, process procs.Process) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.watched == nil {
		w.watched = map[string]*watched{}
	}
	if len(w.watched) < maxWatched {
		w.watched[jid] = &watched{process, time.Now()}
	}
}

// Run looks at each beat, until ctx ends.
func (w *EndWatch) Run(ctx context.Context) {
	for _, e := range w.Journal.Running() {
		w.watch(e.JID, e.Process)
	}
	for retry.Sleep(ctx, retry.UntilBeat()) {
		w.look()
	}
}

func (w *EndWatch) look() {
	w.mu.Lock()
	defer w.mu.Unlock()
	running := sync.OnceValue(w.Running)
	for jid, job := range w.watched {
		switch entry := w.Journal.Find(jid); {
		case entry.Answered, entry.Verdict == message.Returned:
			delete(w.watched, jid)
		case job.process.PID == 0:
			w.find(jid, job, running()[jid])
		case job.process.Alive():
			job.seen = time.Now()
		case time.Since(job.seen) > returnTime:
			w.Journal.Killed(jid)
			delete(w.watched, jid)
		}
	}
}

func (w *EndWatch) find(jid string, job *watched, pid int) {
	if pid != 0 {
		job.process, _ = procs.Find(pid)
	}
	if job.process.PID != 0 {
		job.seen = time.Now()
		w.Journal.Runs(jid, job.process)
	} else if time.Since(job.seen) > startTime {
		delete(w.watched, jid)
	}
}
