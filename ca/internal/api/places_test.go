package api

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

func TestOneFleetsHeavyCallsHoldUpNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running, refused atomic.Int64
		heavy := Heavy(new(Line), func(ctx context.Context, _ *Call, _ caapi.None) (caapi.None, error) {
			running.Add(1)
			<-ctx.Done()
			return caapi.None{}, nil
		})
		call := func(fleet string) {
			_, err := heavy(t.Context(), &Call{Caller: identity.NewName(identity.Viewer, fleet, "ann")}, caapi.None{})
			if errors.Is(err, errTooFast) {
				refused.Add(1)
			}
		}
		for range 100 {
			go call("noisy")
		}
		synctest.Wait()
		go call("quiet")
		synctest.Wait()
		if running.Load() != 3 || refused.Load() != 90 {
			t.Errorf("%d calls run, and %d were refused", running.Load(), refused.Load())
		}
	})
}

// busyFor returns how long a fleet's calls of one length have run in an hour, and how many were refused.
func busyFor(t *testing.T, fleet string, callers int, length time.Duration) (busy time.Duration, refused int64) {
	t.Helper()
	var ran, failed atomic.Int64
	heavy := Heavy(new(Line), func(context.Context, *Call, caapi.None) (caapi.None, error) {
		time.Sleep(length) // the clock is synctest's
		ran.Add(1)
		return caapi.None{}, nil
	})
	var calling sync.WaitGroup
	end := time.Now().Add(time.Hour)
	for range callers {
		calling.Go(func() {
			for time.Now().Before(end) {
				_, err := heavy(t.Context(), &Call{Caller: identity.Name{Fleet: fleet}}, caapi.None{})
				if err != nil {
					failed.Add(1)
				}
			}
		})
	}
	calling.Wait()
	return time.Duration(ran.Load()) * length, failed.Load()
}

func TestAFleetsHeavyCallsTakeAQuarterOfTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if busy, _ := busyFor(t, "noisy", 4, time.Second); busy < 14*time.Minute || busy > 16*time.Minute {
			t.Errorf("a fleet kept the CA busy for %v of an hour", busy)
		}
		if busy, refused := busyFor(t, identity.NoFleet, 4, time.Second); busy != 4*time.Hour || refused != 0 {
			t.Errorf("four admins were served for %v, and refused %d times", busy, refused)
		}
	})
}

func TestOneWhoMakesACallAtATimeIsNeverRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, length := range []time.Duration{50 * time.Millisecond, 2 * time.Second, 3 * time.Second, time.Minute} {
			if busy, refused := busyFor(t, "acme", 1, length); busy < 14*time.Minute || refused != 0 {
				t.Errorf("calls of %v were served for %v, and refused %d times", length, busy, refused)
			}
		}
	})
}
