package api

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

func TestOneFleetsHeavyCallsHoldUpNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running, refused atomic.Int64
		s := &Server{places: placesByFleet{fleets: map[string]places{}}}
		heavy := Heavy(s, func(ctx context.Context, _ *Call, _ caapi.None) (caapi.None, error) {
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
