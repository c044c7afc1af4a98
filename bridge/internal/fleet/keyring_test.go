package fleet

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

func TestARevocationThatNATSWithholdsStopsTheBridgeWhenItsManifestExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority := testca.New(t)
		self := authority.Issue(t, identity.NewName(identity.Bridge, "", "m1"))
		holder := testca.Member(self)
		holder.Box = boxOf(self).Public()
		truth, seen := roster.New(self.Trust), NewRoster(self, nil)
		seen.wasRead = true
		keyring := NewKeyring(seen, &enrol.Keeper{Holder: identity.Fixed(self)})
		apply := func(to *roster.Roster, key string, data []byte) {
			if err := to.Apply(key, data); err != nil {
				t.Fatal(err)
			}
		}
		publish := func(version uint64) {
			now, key := time.Now(), record.ManifestKey(self.Name.Fleet)
			m := record.Manifest{Fleet: self.Name.Fleet, Expires: now.Add(time.Hour), Epoch: record.Epoch{Fleet: 1}, CutsAt: now}
			m.Cuts = truth.Cuts(m.Fleet, now)
			if err := m.SetKeys(record.Keyring{1: seal.NewSecret()}, []record.Member{holder}); err != nil {
				t.Fatal(err)
			}
			apply(seen.records, key, testca.Sign(t, authority, key, version, m))
			keyring.Open()
		}
		publish(1)

		revoked := record.Member{Name: identity.NewName(identity.Minion, "", "web1"), State: record.Revoked, Cuts: 1, LastCut: time.Now()}
		key := record.MemberKey(revoked.Name)
		revocation := testca.Sign(t, authority, key, 2, revoked)
		apply(truth, key, revocation)
		time.Sleep(50 * time.Minute)
		publish(3)
		if err := keyring.problem(); err != nil {
			t.Errorf("while the first manifest lasts: %v", err)
		}
		time.Sleep(40 * time.Minute)
		if err := keyring.problem(); !errors.Is(err, errLacksCuts) {
			t.Errorf("after it: %v", err)
		}

		apply(seen.records, key, revocation)
		keyring.Open()
		if err := keyring.problem(); err != nil {
			t.Errorf("with the revocation: %v", err)
		}
	})
}
