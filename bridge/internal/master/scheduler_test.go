package master

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
)

// turnLog lets a test see who has been given a turn, and end the turns one by one.
type turnLog struct {
	*Scheduler
	mu      sync.Mutex
	started []string
	ends    []func()
}

func (l *turnLog) ask(ctx context.Context, c Class, minions ...string) {
	for _, minion := range minions {
		go func() {
			if release, err := l.Turn(ctx, c, minion); err == nil {
				l.mu.Lock()
				defer l.mu.Unlock()
				l.started, l.ends = append(l.started, minion), append(l.ends, release)
			}
		}()
		synctest.Wait()
	}
}

func (l *turnLog) finishAll() string {
	for i := 0; i < len(l.ends); i++ {
		l.ends[i]()
		synctest.Wait()
	}
	return strings.Join(l.started, "")
}

func TestALoopingMinionCannotStarveTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &turnLog{Scheduler: NewScheduler(1)}
		l.ask(t.Context(), Queries, "L", "L", "L", "L", "a", "b", "a")
		if got := l.finishAll(); got != "LLabLaL" {
			t.Errorf("the turns went %s", got)
		}
	})
}

func TestReturnsGoFirstButNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &turnLog{Scheduler: NewScheduler(1)}
		l.ask(t.Context(), Reports, "0", "1")
		l.ask(t.Context(), Queries, "q")
		l.ask(t.Context(), Reports, strings.Split("23456789", "")...)
		if len(l.started) != 2 {
			t.Errorf("%v are at the master at once", l.started)
		}
		if got := l.finishAll(); got != "01234567q89" {
			t.Errorf("the turns went %s", got)
		}
	})
}

func TestSlowPillarsLeaveRoomForReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &turnLog{Scheduler: NewScheduler(5)}
		gaveUp, giveUp := context.WithCancel(t.Context())
		l.ask(t.Context(), Queries, "a", "b", "c", "d")
		l.ask(gaveUp, Queries, "x")
		l.ask(t.Context(), Queries, "e")
		l.ask(t.Context(), Reports, "R")
		giveUp()
		synctest.Wait()
		if got := l.finishAll(); got != "abcdRe" || l.running != 0 {
			t.Errorf("the turns went %s, and %d are left", got, l.running)
		}
	})
}
