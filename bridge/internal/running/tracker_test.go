package running

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/salt"
)

func TestWhatAStoppingBridgeWaitsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tracker := &Tracker{
			Features:    func() master.Features { return master.Features{PollSeconds: 15} },
			IsConnected: func(id string) bool { return id != "away" },
			StateRuns:   time.Hour,
		}
		fire := func(tag, function, minion, argument string, isCopy bool) {
			data := salt.Map{
				{Key: "fun", Value: salt.Str(function)},
				{Key: "minions", Value: salt.List(salt.Str(minion))},
				{Key: "arg", Value: salt.List(salt.Str(argument))},
			}
			tracker.TakeEvent(salt.Event{Tag: tag, Data: data.Pack()}, isCopy)
		}
		want := func(when, jids string) {
			t.Helper()
			if got := fmt.Sprint(tracker.Unfinished()); got != jids {
				t.Errorf("%s: got %s, want %s", when, got, jids)
			}
		}
		tracker.Follow(time.Now())
		fire("salt/job/forgotten/new", "cmd.run", "web1", "", false)
		fire("salt/job/awaited/new", "cmd.run", "web1", "", false)
		fire("salt/job/state/new", "state.apply", "web1", "", false)
		fire("salt/job/hopeless/new", "state.apply", "away", "", false)
		fire("salt/job/others/new", "state.apply", "web1", "", true)
		fire("salt/run/orch/new", "runner.state.orchestrate", "", "", false)
		fire("salt/run/watcher/new", "runner.state.event", "", "", false)
		want("at first", "[awaited forgotten orch state]")

		time.Sleep(time.Minute)
		fire("salt/job/poll/new", "saltutil.find_job", "web1", "awaited", false)
		want("when only one is asked after", "[awaited orch state]")

		fire("salt/job/awaited/ret/web1", "cmd.run", "", "", false)
		fire("salt/job/state/ret/web1", "state.apply", "", "", true)
		want("once they have returned, here or elsewhere", "[orch]")

		tracker.Follow(time.Now())
		want("after the master's restart", "[]")
	})
}
