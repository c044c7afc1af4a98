package fileserver

import (
	"context"
	"sync"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/salt"
)

const (
	// gatherFor is how long a question that another minion has just asked waits for more.
	gatherFor     = 40 * time.Millisecond
	keptQuestions = 4096
)

// sharedCalls lets minions that ask the file server the same thing share one call. A request joins only a call that
// has not begun, so no answer is older than it.
type sharedCalls struct {
	master Master
	turns  *master.Scheduler
	tasks  *task.Group

	mu        sync.Mutex
	waiting   map[string]*sharedCall // by the question's bytes
	lastAsked map[string]asked
}

func newSharedCalls(to Master, turns *master.Scheduler, tasks *task.Group) *sharedCalls {
	return &sharedCalls{master: to, turns: turns, tasks: tasks, waiting: map[string]*sharedCall{}, lastAsked: map[string]asked{}}
}

type sharedCall struct {
	key         string
	load        salt.Map
	firstMinion string
	waiters     int
	joined      context.CancelFunc // called when another minion does
	cancel      context.CancelFunc
	done        chan struct{}
	answer      salt.Value
	err         error
}

type asked struct {
	minion string
	at     time.Time
}

// ask returns the master's answer to load, which only reads.
func (s *sharedCalls) ask(ctx context.Context, minion string, load salt.Map) (salt.Value, error) {
	call := s.join(minion, load.Without("id"))
	select {
	case <-call.done:
		return call.answer, call.err
	case <-ctx.Done():
		s.leave(call)
		return nil, master.Untaken(context.Cause(ctx))
	}
}

func (s *sharedCalls) join(minion string, load salt.Map) *sharedCall {
	key := string(load.Pack())
	s.mu.Lock()
	defer s.mu.Unlock()
	call := s.waiting[key]
	if call == nil {
		ctx, cancel := context.WithCancel(s.tasks.Context())
		whileAlone, joined := context.WithCancel(ctx)
		call = &sharedCall{key: key, load: load, firstMinion: minion, joined: joined, cancel: cancel, done: make(chan struct{})}
		s.waiting[key] = call
		last := s.lastAsked[key]
		s.tasks.Go(func(context.Context) { s.run(ctx, whileAlone, call, last) })
	}
	call.waiters++
	if minion != call.firstMinion {
		call.joined()
	}
	return call
}

func (s *sharedCalls) leave(call *sharedCall) {
	s.mu.Lock()
	defer s.mu.Unlock()
	call.waiters--
	if call.waiters == 0 && s.waiting[call.key] == call {
		delete(s.waiting, call.key)
		call.cancel()
	}
}

func (s *sharedCalls) run(ctx, whileAlone context.Context, call *sharedCall, last asked) {
	defer close(call.done)
	defer call.cancel()
	gather := time.Until(last.at.Add(gatherFor))
	if gather > 0 && last.minion != call.firstMinion {
		retry.Sleep(ctx, gather)
	}
	release, err := s.turns.Turn(whileAlone, master.Queries, call.firstMinion)
	if err != nil && ctx.Err() == nil { // the others must not wait for the first minion's slow requests
		release, err = s.turns.Turn(ctx, master.Queries, master.NoMinion+call.key)
	}
	s.closeToOthers(call)
	if err != nil {
		call.err = master.Untaken(err)
		return
	}
	defer release()
	call.answer, call.err = s.master.Own(s.tasks.Context(), call.load.Get("cmd").Text(), call.load.Without("cmd")...)
}

func (s *sharedCalls) closeToOthers(call *sharedCall) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting[call.key] == call {
		delete(s.waiting, call.key)
	}
	if len(s.lastAsked) >= keptQuestions {
		clear(s.lastAsked)
	}
	s.lastAsked[call.key] = asked{minion: call.firstMinion, at: time.Now()}
}
