package fleets

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/testca"
)

func TestJobKeyChangesAtMostOnceAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority := testca.New(t)
		s := &Service{KeyRotation: time.Hour, Store: store.New("", authority.Trust)}
		var f fleet
		for _, step := range []struct {
			wait    time.Duration
			revoked string
			want    record.Epoch
		}{
			{0, "", record.Epoch{Fleet: 1}},
			{0, "a", record.Epoch{Fleet: 1, Job: 1}},
			{59 * time.Second, "b", record.Epoch{Fleet: 1, Job: 1}},
			{time.Second, "", record.Epoch{Fleet: 1, Job: 2}},
			{time.Hour, "", record.Epoch{Fleet: 2, Job: 2}},
		} {
			time.Sleep(step.wait)
			var err error
			if m := (record.Member{Name: identity.NewName(identity.Minion, "", step.revoked), State: record.Revoked, Cuts: 1}); step.revoked != "" {
				key := record.MemberKey(m.Name)
				err = s.Store.Roster.Apply(key, testca.Sign(t, authority, key, 1, m))
			}
			if err == nil {
				err = s.advance(identity.DefaultFleet, &f, nil)
			}
			if keys, _ := s.keyring(identity.DefaultFleet, f); err != nil || f.Epoch != step.want || len(keys) != int(step.want.Fleet) {
				t.Fatalf("%+v: the epoch is %+v, with %d secrets: %v", step, f.Epoch, len(keys), err)
			}
		}
	})
}
