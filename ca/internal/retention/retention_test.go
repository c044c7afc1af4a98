package retention

import (
	"slices"
	"testing"
	"time"

	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/testca"
)

func TestOnePurgeIsBoundedAndCountsAllThatItKeeps(t *testing.T) {
	s := Service{
		Store:    store.New(store.Journal(t.TempDir()), testca.New(t).Trust),
		Lifetime: func(identity.Role) time.Duration { return time.Hour },
	}
	recent := record.Member{Name: identity.NewName(identity.Minion, "", "web"), State: record.Revoked, Exit: record.Removed, Changed: time.Now()}
	old := recent
	old.Changed = time.Now().Add(-2 * time.Hour)

	for due, hasMore := range map[int]bool{maxAtOnce: false, maxAtOnce + 1: true} {
		members := append(slices.Repeat([]record.Member{old}, due), recent)
		got := s.choose(slices.Values(members), false, 0)
		if len(got.due) != maxAtOnce || got.hasMore != hasMore {
			t.Errorf("of %d that are due it takes %d, and says that there are more: %t", due, len(got.due), got.hasMore)
		}
		if got.kept != 1 || !got.keptUntil.Equal(recent.Changed.Add(time.Hour)) {
			t.Errorf("after %d that are due it keeps %d, until %s", due, got.kept, got.keptUntil)
		}
	}
}
