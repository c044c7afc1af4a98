package events

import (
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/record"
)

func TestEachChangeHasOneEvent(t *testing.T) {
	var last lastEvent
	now := time.Now()
	for i, step := range []struct {
		member record.Member
		want   string
	}{
		{record.Member{State: record.Revoked}, ""}, // a key that was barred before it enrolled
		{record.Member{State: record.Active, Enrolled: now, Trial: now}, ""},
		{record.Member{State: record.Active, Enrolled: now}, "+"},
		{record.Member{State: record.Suspended, Enrolled: now}, ""},
		{record.Member{State: record.Revoked, Enrolled: now}, "-"},
		{record.Member{State: record.Revoked, Enrolled: now.Add(1)}, "+-"},
		{record.Member{State: record.Active, Enrolled: now.Add(2)}, "+"},
		{record.Member{State: record.Active, Enrolled: now.Add(3)}, "-+"},
		{record.Member{State: record.Active, Enrolled: now}, ""}, // at a replica that is behind
	} {
		got := ""
		for _, e := range last.due(step.member) {
			got += map[bool]string{false: "+", true: "-"}[e.Removed]
			_ = last.note(e)
		}
		if again := last.due(step.member); got != step.want || again != nil {
			t.Errorf("step %d gave %q and then %v, want %q", i, got, again, step.want)
		}
	}
}
