package wake_test

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/saltgate/saltgate/internal/base/wake"
)

func TestEveryWaiterWakesOnceItsConditionHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s wake.Signal
		var level, woken atomic.Int32
		for _, want := range []int32{1, 1, 2} {
			go func() {
				if err := s.Until(t.Context(), func() bool { return level.Load() >= want }); err == nil {
					woken.Add(1)
				}
			}()
		}
		for _, want := range []int32{0, 2, 3} {
			synctest.Wait()
			if got := woken.Load(); got != want {
				t.Fatalf("%d woke at level %d, want %d", got, level.Load(), want)
			}
			level.Add(1)
			s.Fire()
		}
	})
}

func TestAChangeDuringTheCheckIsNotMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s wake.Signal
		checks := 0
		if err := s.Until(t.Context(), func() bool { s.Fire(); checks++; return checks == 2 }); err != nil {
			t.Error(err)
		}
	})
}

func TestUntilGivesTheCauseOfTheEnd(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(io.EOF)
	if err := new(wake.Signal).Until(ctx, func() bool { return false }); !errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
}
