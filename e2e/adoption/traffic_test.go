package adoption

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
)

const maxRounds = 2000

// traffic publishes numbered jobs, which each minion notes in a file as it runs them.
type traffic struct {
	site               *site
	moving, neighbour  *host
	rounds, unanswered atomic.Int64
	stop               func()
}

func (h *host) jobLog() string { return h.Dir + ".jobs" }

func (s *site) startTraffic(moving, neighbour *host) *traffic {
	s.Write(moving.jobLog(), "")
	s.Write(neighbour.jobLog(), "")
	ctx, cancel := context.WithCancel(context.Background())
	var publisher sync.WaitGroup
	tr := &traffic{site: s, moving: moving, neighbour: neighbour, stop: func() { cancel(); publisher.Wait() }}
	s.Cleanup(tr.stop)
	publisher.Go(func() {
		for pace := time.Tick(300 * time.Millisecond); tr.rounds.Load() < maxRounds; {
			select {
			case <-ctx.Done():
				return
			case <-pace:
			}
			line := "job" + strconv.FormatInt(tr.rounds.Load(), 10)
			s.old.Try("salt", "--async", moving.ID, "file.append", moving.jobLog(), line)
			if !strings.Contains(s.old.Command(neighbour.ID, "file.append", neighbour.jobLog(), line)[neighbour.ID], "Wrote 1") {
				tr.unanswered.Add(1)
			}
			tr.rounds.Add(1)
		}
	})
	return tr
}

// awaitRound waits until a whole round has been published since the call.
func (tr *traffic) awaitRound() {
	tr.site.Helper()
	want := tr.rounds.Load() + 2
	tr.site.Until("more jobs are published", func() error { return lab.Unless(tr.rounds.Load() >= want, "none is") })
}

// awaitRun waits until the moving minion has run a job that was published since the call.
func (tr *traffic) awaitRun() {
	tr.site.Helper()
	from := tr.rounds.Load()
	tr.site.Until(tr.moving.ID+" runs a new job", func() error {
		for _, line := range strings.Fields(content(tr.moving.jobLog())) {
			if n, _ := strconv.ParseInt(strings.TrimPrefix(line, "job"), 10, 64); n > from {
				return nil
			}
		}
		return lab.Unless(false, "it has run none after job%d", from)
	})
}

// finish checks that no job ran twice, and that the neighbour answered each.
func (tr *traffic) finish() {
	s := tr.site
	s.Helper()
	tr.stop()
	for _, h := range []*host{tr.moving, tr.neighbour} {
		ran := map[string]bool{}
		for _, line := range strings.Fields(content(h.jobLog())) {
			if ran[line] {
				s.Errorf("%s ran %s twice", h.ID, line)
			}
			ran[line] = true
		}
		s.Logf("%s ran %d of %d jobs", h.ID, len(ran), tr.rounds.Load())
	}
	if n := tr.unanswered.Load(); n > 0 {
		s.Errorf("%s left %d jobs unanswered", tr.neighbour.ID, n)
	}
}
