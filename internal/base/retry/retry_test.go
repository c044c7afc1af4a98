package retry_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
)

func TestBackoffDoublesToItsLimitOutOfStep(t *testing.T) {
	b := retry.Backoff{Min: time.Second, Max: 5 * time.Second}
	distinct := map[time.Duration]bool{}
	for range 100 {
		for _, most := range []time.Duration{1, 2, 4, 5, 5} {
			wait := b.Next()
			most *= time.Second
			if wait < most/2 || wait > most {
				t.Fatalf("waits %s, want from half of %s to all of it", wait, most)
			}
			distinct[wait] = true
		}
		b.Reset()
	}
	if len(distinct) < 100 {
		t.Errorf("only %d different waits", len(distinct))
	}
}

func TestUptoNothingIsNothing(t *testing.T) {
	if zero, negative := retry.Upto(0), retry.Upto(-time.Second); zero != 0 || negative != 0 {
		t.Errorf("got %s and %s", zero, negative)
	}
}

func TestEveryRunsUntilTheContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 25*time.Second)
		defer cancel()
		start := time.Now()
		var at []float64
		retry.Every(ctx, 10*time.Second, func() { at = append(at, time.Since(start).Seconds()) })
		if !slices.Equal(at, []float64{0, 10, 20}) || time.Since(start) != 25*time.Second {
			t.Errorf("ran at %v and ended after %s", at, time.Since(start))
		}
		if retry.Sleep(ctx, 0) {
			t.Error("Sleep succeeded after the end")
		}
	})
}
