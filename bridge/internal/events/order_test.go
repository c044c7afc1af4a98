package events

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/saltgate/saltgate/internal/salt"
)

func TestAnEventIsOnALoneMastersBusBeforeTheNextIsSent(t *testing.T) {
	const lag, never = 20 * time.Millisecond, time.Hour
	for name, c := range map[string]struct {
		cmd              string
		hears            bool
		firedAfter, want time.Duration
	}{
		"an event":                 {"_minion_event", true, lag, lag},
		"one that is dropped":      {"_minion_event", true, never, workerLag},
		"with the bus out of view": {"_minion_event", false, lag, 0},
		"a return":                 {"_return", true, lag, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			order := NewOrder(&Sender{IsWanted: func() bool { return false }}, nil, func() bool { return c.hears }, nil)
			firing := time.AfterFunc(c.firedAfter, func() { order.TakeEvent(salt.Event{Tag: "deploy"}) })
			defer firing.Stop()
			began := time.Now()
			load := salt.Map{{Key: "cmd", Value: salt.Str(c.cmd)}, {Key: "tag", Value: salt.Str("deploy")}}
			order.Keep(t.Context(), load, func() bool { return true })
			if took := time.Since(began); took != c.want {
				t.Errorf("%s is answered after %s, want %s", name, took, c.want)
			}
		})
	}
}
