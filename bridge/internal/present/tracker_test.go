package present

import (
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestNobodyIsLostWhileOthersAreComingBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tracker tracker
		after := func(d time.Duration, connected map[string]string) []string {
			time.Sleep(d)
			tracker.endWaits()
			tracker.update(connected)
			return slices.Sorted(maps.Keys(tracker.present))
		}
		after(0, map[string]string{"a": "", "b": ""})
		after(0, nil)
		after(lostAfter-time.Second, map[string]string{"a": ""})
		if got := after(lostAfter-time.Second, map[string]string{"a": ""}); len(got) != 2 {
			t.Errorf("soon after a came back, %v are present", got)
		}
		if got := after(2*time.Second, map[string]string{"a": ""}); !slices.Equal(got, []string{"a"}) {
			t.Errorf("in the end %v are present", got)
		}
	})
}
