package fileserver

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
)

// slowMaster answers each call with its number, once it is told to.
type slowMaster struct {
	calls  atomic.Int64
	answer chan struct{}
}

func (m *slowMaster) Config() *saltconf.Master { return &saltconf.Master{} }

func (m *slowMaster) Own(context.Context, string, ...salt.Field) (salt.Value, error) {
	n := m.calls.Add(1)
	<-m.answer
	return salt.Int(n), nil
}

func TestNoSharedAnswerIsOlderThanItsRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tasks := task.NewGroup(t.Context())
		defer tasks.Stop()
		to := &slowMaster{answer: make(chan struct{})}
		calls := newSharedCalls(to, master.NewScheduler(4), tasks)
		var asking sync.WaitGroup
		ask := func(minion string, want int64) {
			asking.Go(func() {
				answer, err := calls.ask(t.Context(), minion, salt.Map{{Key: "cmd", Value: salt.Str("_file_envs")}})
				if got, _ := answer.Int(); got != want {
					t.Errorf("%s got the answer of call %d, want %d: %v", minion, got, want, err)
				}
			})
			synctest.Wait()
		}
		ask("first", 1)
		ask("second", 2)
		ask("third", 2)
		close(to.answer)
		asking.Wait()
	})
}
