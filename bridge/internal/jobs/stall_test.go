package jobs

import (
	"testing"
	"time"
)

func TestJobsThatWaitedOutAStallKeepTheirAge(t *testing.T) {
	at := func(ms int64) time.Time { return time.UnixMilli(1e12 + ms) }
	var c stallClock
	for _, step := range []struct{ now, want int64 }{{0, 0}, {250, 250}, {600_000, 250}, {600_500, 250}, {601_500, 601_500}} {
		if got := c.date(at(step.now)); !got.Equal(at(step.want)) {
			t.Errorf("at %d ms a job is dated %s, want %d ms", step.now, got.Sub(at(0)), step.want)
		}
	}
	c.held(at(598_000), at(598_000), at(601_600))
	if !c.date(at(601_700)).Equal(at(598_000)) {
		t.Error("a job that waited for a sign-in is dated after it")
	}
}
