package returns

import (
	"context"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
)

// fakeMaster notes how each return reached it.
type fakeMaster struct {
	batcher      *Batcher
	takesBatches bool

	mu      sync.Mutex
	alone   []salt.Map
	batched int
}

func (m *fakeMaster) Config() *saltconf.Master { return &saltconf.Master{WorkerThreads: 1} }

func (m *fakeMaster) Reread() {}

func (m *fakeMaster) IsSignedIn(id string) bool { return id == "signed-in" }

func (m *fakeMaster) Request(_ context.Context, _ string, load salt.Map) (salt.Value, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.alone = append(m.alone, load)
	return salt.Nil(), nil
}

func (m *fakeMaster) Own(_ context.Context, _ string, fields ...salt.Field) (salt.Value, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for job := range salt.Map(fields).Get("load").Items() {
		for id := range job.Get("return").Pairs() {
			if m.takesBatches {
				m.batched++
				m.batcher.TakeEvent(salt.Event{Tag: "salt/job/" + job.Get("jid").Text() + "/ret/" + id.Text()})
			}
		}
	}
	return salt.Nil(), nil
}

func (m *fakeMaster) Fire(_ context.Context, events ...salt.Value) error {
	m.batcher.TakeEvent(salt.Event{Tag: events[0].Get("tag").Text()})
	return nil
}

// deliverAll has so many minions return one job, all before the batcher starts.
func deliverAll(t *testing.T, to *fakeMaster, minions int, isKnownJob bool) {
	tasks := task.NewGroup(t.Context())
	defer tasks.Stop()
	log := slog.New(slog.DiscardHandler)
	turns := master.NewScheduler(4)
	to.batcher = &Batcher{Master: to, Turns: turns, HearsEvents: func() bool { return true }, Tally: tally.New(log)}
	d := &Deliverer{
		Master: to, IsFiled: func(string) bool { return true }, JobCache: &JobCache{}, Batcher: to.batcher,
		Direct: NewDirect(nil, func() bool { return false }), Taken: new(atomic.Uint64), Tasks: tasks, Log: log,
		Arrived: func(_, _ string) {},
	}
	if isKnownJob {
		d.JobCache.Add("1")
	}
	var delivering sync.WaitGroup
	for i := range minions {
		r := Return{Minion: strconv.Itoa(i), Load: salt.Map{{Key: "jid", Value: salt.Str("1")}}, FromOutbox: true}
		turn := master.NewTurn(func(ctx context.Context) (func(), error) { return turns.Turn(ctx, master.Reports, r.Minion) })
		delivering.Go(func() {
			if _, err := d.Deliver(t.Context(), r, turn); err != nil {
				t.Error(err)
			}
		})
	}
	synctest.Wait()
	tasks.Go(to.batcher.Run)
	delivering.Wait()
}

func TestEachReturnReachesTheMasterOnce(t *testing.T) {
	for takesBatches, wantBatched := range map[bool]int{true: 50, false: 0} {
		synctest.Test(t, func(t *testing.T) {
			to := &fakeMaster{takesBatches: takesBatches}
			deliverAll(t, to, 50, true)
			if to.batched != wantBatched || len(to.alone) != 50-wantBatched {
				t.Errorf("a master that takes batches (%t) got %d in batches, and %d alone", takesBatches, to.batched, len(to.alone))
			}
		})
	}
}

func TestOnlyTheFirstReturnOfAnotherMastersJobGetsATarget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		to := &fakeMaster{takesBatches: true}
		deliverAll(t, to, 5, false)
		if to.batched+len(to.alone) != 5 || len(to.alone) == 0 {
			t.Fatalf("%d came in batches, and %d alone", to.batched, len(to.alone))
		}
		for i, load := range to.alone {
			if hasTarget := load.Get("tgt") != nil; hasTarget != (i == 0) {
				t.Errorf("return %d has a target: %t", i, hasTarget)
			}
		}
	})
}

func TestAReturnIsNotWorthASignIn(t *testing.T) {
	for minion, wantAlone := range map[string]int{"signed-in": 1, "other": 0} {
		to := &fakeMaster{takesBatches: true}
		to.batcher = &Batcher{Master: to}
		r := Return{Minion: minion, Load: salt.Map{{Key: "jid", Value: salt.Str("1")}}}
		w := &waitingReturn{Return: r, outcome: make(chan error, 1)}
		to.batcher.sendTaken(t.Context(), []*waitingReturn{w}, supported, func() {})
		if err := <-w.outcome; err != nil || len(to.alone) != wantAlone || to.batched != 1-wantAlone {
			t.Errorf("%s: %d came alone, and %d in a batch: %v", minion, len(to.alone), to.batched, err)
		}
	}
}
