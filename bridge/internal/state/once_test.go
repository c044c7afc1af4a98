package state

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/link"
	"github.com/saltgate/saltgate/internal/shared/sealed"
)

// timer is one master's schedule, in seconds from the start of the test.
type timer struct{ first, last int }

// runsOf returns the seconds at which an entry with that period runs in the fleet.
func runsOf(t *testing.T, period int, masters ...timer) (runs []int) {
	synctest.Test(t, func(*testing.T) {
		var stored sealed.Value
		seen := make([]*uint64, len(masters))
		for second := range 6 * period {
			for i, m := range masters {
				if second < m.first || second > m.last || (second-m.first)%period != 0 {
					continue
				}
				if (Once{}).isDue(link.Request{Seen: seen[i], Period: float64(period)}, stored) {
					stored = sealed.Value{Version: stored.Version + 1, Stored: time.Now()}
					runs = append(runs, second)
				}
				seen[i] = new(stored.Version)
			}
			time.Sleep(time.Second)
		}
	})
	return runs
}

func TestAnEntryRunsOnceAPeriod(t *testing.T) {
	const ever = 1000
	for name, c := range map[string]struct {
		masters []timer
		want    string
	}{
		"timers in step":          {[]timer{{0, ever}, {0, ever}}, "[0 100 200 300 400 500]"},
		"timers out of step":      {[]timer{{0, ever}, {30, ever}, {70, ever}}, "[0 100 200 300 400 500]"},
		"one just ahead":          {[]timer{{0, ever}, {95, ever}}, "[0 95 195 295 395 495 595]"},
		"the one that runs dies":  {[]timer{{0, 150}, {40, ever}}, "[0 100 240 340 440 540]"},
		"each master is replaced": {[]timer{{0, 150}, {160, 370}, {380, ever}}, "[0 100 260 360 480 580]"},
	} {
		if got := fmt.Sprint(runsOf(t, 100, c.masters...)); got != c.want {
			t.Errorf("%s: it ran at %s, want %s", name, got, c.want)
		}
	}
}
