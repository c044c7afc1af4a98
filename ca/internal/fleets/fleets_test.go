package fleets

import (
	"maps"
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
		for i, step := range []struct {
			wait                 time.Duration
			revoked              string
			newSecret, newJobKey bool
			secrets              int
		}{
			{0, "", true, false, 1},
			{0, "a", false, true, 1},
			{59 * time.Second, "b", false, false, 1},
			{time.Second, "", false, true, 1},
			{time.Hour, "", true, false, 2},
		} {
			time.Sleep(step.wait)
			var err error
			if m := (record.Member{Name: identity.NewName(identity.Minion, "", step.revoked), State: record.Revoked, Cuts: 1}); step.revoked != "" {
				key := record.MemberKey(m.Name)
				err = s.Store.Roster.Apply(key, testca.Sign(t, authority, key, uint64(i), m))
			}
			was := f.Epoch
			if err == nil {
				err = s.advance(identity.DefaultFleet, &f, nil)
			}
			keys, _ := s.keyring(identity.DefaultFleet, f)
			if err != nil || f.Epoch.Fleet > was.Fleet != step.newSecret || f.Epoch.Job > was.Job != step.newJobKey || len(keys) != step.secrets {
				t.Fatalf("%+v: the epoch went from %+v to %+v, with %d secrets: %v", step, was, f.Epoch, len(keys), err)
			}
		}
	})
}

func TestARestoredFleetUsesNoEpochAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &Service{Store: store.New("", testca.New(t).Trust)}
		var live, backup fleet
		for i := range record.MaxSecrets + 10 {
			time.Sleep(time.Second)
			if err := s.rotate(identity.DefaultFleet, &live); err != nil {
				t.Fatal(err)
			}
			if i == 0 {
				backup = fleet{Epoch: live.Epoch, Keys: live.Keys}
			}
		}
		time.Sleep(time.Second)
		if err := s.rotate(identity.DefaultFleet, &backup); err != nil || backup.Epoch.Fleet <= live.Epoch.Fleet {
			t.Errorf("it goes on with epoch %d, after %d: %v", backup.Epoch.Fleet, live.Epoch.Fleet, err)
		}
		if keys, _ := s.keyring(identity.DefaultFleet, live); len(keys) != record.MaxSecrets {
			t.Errorf("%d secrets are kept", len(keys))
		}
	})
}

func TestHistorysKeysOutlastTheKeyring(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &Service{Store: store.New("", testca.New(t).Trust)}
		var f fleet
		made := record.SharingKeys{}
		for range 20 {
			time.Sleep(24 * time.Hour)
			if err := s.rotate(identity.DefaultFleet, &f); err != nil {
				t.Fatal(err)
			}
			ring, _ := s.keyring(identity.DefaultFleet, f)
			maps.Copy(made, ring.SharingKeys())
		}
		ring, _ := s.keyring(identity.DefaultFleet, f)
		kept, err := s.archived(identity.DefaultFleet, f)
		maps.Copy(kept, ring.SharingKeys())
		if err != nil || len(ring) >= len(made) || !maps.Equal(kept, made) {
			t.Errorf("of %d keys, %d are in the keyring and %d are kept: %v", len(made), len(ring), len(kept), err)
		}
	})
}

func TestTheMembersOfALaterFleetAreNotThoseOfADeletedOne(t *testing.T) {
	deleted := fleet{State: record.FleetDeleted, Deleted: time.Now(), Erased: true}
	for after, want := range map[time.Duration]bool{-time.Hour: false, time.Minute: false, 24 * time.Hour: true} {
		authority := testca.New(t)
		s := &Service{Store: store.New("", authority.Trust)}
		m := record.Member{Name: identity.NewName(identity.Minion, "acme", "web1"), State: record.Active, Enrolled: deleted.Deleted.Add(after)}
		key := record.MemberKey(m.Name)
		err := s.Store.Roster.Apply(key, testca.Sign(t, authority, key, 1, m))
		if got := s.hasSuccessor("acme", deleted); err != nil || got != want {
			t.Errorf("one that enrolled %s after the deletion is of a later fleet: %t, %v", after, got, err)
		}
	}
}
