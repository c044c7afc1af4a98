package clock

import (
	"testing"
	"testing/synctest"
	"time"
)

const year = 365 * 24 * time.Hour

func TestAnAnswerThatIsHeldBackPutsTheClockAheadAndNeverBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		trueTime := func() time.Time { return time.Now().Add(year) }
		for _, held := range []struct{ question, answer time.Duration }{{0, 0}, {time.Minute, 0}, {0, time.Minute}} {
			var c Clock
			asked := time.Now()
			time.Sleep(held.question)
			said := trueTime()
			time.Sleep(held.answer)
			c.Set(Reading{Said: said, Asked: asked})
			if ahead := c.Now().Sub(trueTime()); ahead != held.question {
				t.Errorf("%+v: it is %s ahead", held, ahead)
			}
		}
	})
}

func TestAGatewayCanOnlyMakeTheShimAskAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c Clock
		holds := func() bool { _, holds := c.Vouched(); return holds }
		c.Compare(Reading{Said: time.Now(), Asked: time.Now()})
		if holds() {
			t.Error("a gateway has vouched for the time")
		}
		c.Set(Reading{Said: time.Now().Add(year), Asked: time.Now()})
		c.Compare(Reading{Said: time.Now().Add(year + time.Second), Asked: time.Now()})
		if !holds() || c.Skew() != -year {
			t.Errorf("after a gateway that agrees it holds: %t, with a skew of %s", holds(), c.Skew())
		}
		c.Compare(Reading{Said: time.Now().Add(year + time.Minute), Asked: time.Now()})
		if holds() {
			t.Error("it holds although the host may have been paused for a minute")
		}
	})
}

func TestAReadingEndsWithSleepOrAge(t *testing.T) {
	for _, c := range []struct {
		monotonic, wall time.Duration
		want            bool
	}{{time.Hour, time.Hour, true}, {time.Hour, 2 * time.Hour, false}, {time.Hour, -year, false}, {maxAge, maxAge, false}} {
		if got := isUsable(c.monotonic, c.wall); got != c.want {
			t.Errorf("%+v: %t", c, got)
		}
	}
}
