package enrol_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/enrol"
)

func TestRenewalComesWhenDueAndKeepsTheKey(t *testing.T) {
	a := newAuthority(t)
	for age, due := range map[time.Duration]bool{19 * time.Minute: false, 26 * time.Minute: true, 30 * 24 * time.Hour: true} {
		k := a.keeper(t, age)
		old := k.Current()
		check(t, k.RenewIfDue(t.Context()))
		if now := k.Current(); now.Chain[0].NotAfter.After(old.Chain[0].NotAfter) != due || !now.Key.Equal(old.Key) {
			t.Errorf("at the age of %s it ends at %s", age, now.Chain[0].NotAfter)
		}
	}
}

func TestRunOutlastsAFailure(t *testing.T) {
	a := newAuthority(t)
	k := a.keeper(t, 2*time.Hour)
	a.lose.Store(1)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { k.Run(ctx) })
	for time.Now().After(k.Current().RenewAt()) {
		retry.Sleep(ctx, 10*time.Millisecond)
		if ctx.Err() != nil {
			t.Fatal("it never renewed")
		}
	}
	if n := len(a.keys()); n != 2 {
		t.Errorf("it asked %d times", n)
	}
}

func TestTheNextRenewalFinishesAChangeOfKey(t *testing.T) {
	a := newAuthority(t)
	k := a.keeper(t, 0)
	old := k.Current().Key
	a.lose.Store(1)
	if err := k.Rekey(t.Context()); err == nil || !k.Current().Key.Equal(old) {
		t.Fatalf("a lost answer gave %v", err)
	}
	check(t, k.RenewIfDue(t.Context()))
	stored, err := identity.ReadKey(filepath.Join(k.Dir, identity.KeyFile))
	check(t, err)
	if stored.Equal(old) || !stored.Equal(k.Current().Key) || !stored.PublicKey.Equal(a.keys()[0]) {
		t.Error("the key is not the one that the CA first heard of")
	}
	if _, err := os.Stat(filepath.Join(k.Dir, identity.NextKeyFile)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%s is left: %v", identity.NextKeyFile, err)
	}
}

func TestAServiceWithNoLoginOfItsCertificateRenewsAtOnce(t *testing.T) {
	a := newAuthority(t)
	k := a.keeper(t, 0)
	infoPath := filepath.Join(k.Dir, "identity.json")
	stale, err := os.ReadFile(infoPath)
	check(t, err)
	check(t, k.Rekey(t.Context()))
	check(t, os.WriteFile(infoPath, stale, 0o600)) // as a spare copy brings it back
	for range 2 {
		check(t, k.RenewIfDue(t.Context()))
	}
	if got, asked := k.Current().Login, len(a.keys()); got != "granted" || asked != 2 {
		t.Errorf("it has the login %q, and has asked %d times", got, asked)
	}
}

func TestOnlyAFleetsPeopleWaitForTheirShareOfTheCA(t *testing.T) {
	a := newAuthority(t)
	for role, waits := range map[identity.Role]bool{
		identity.Operator: true, identity.Viewer: true, identity.Admin: false, identity.Minion: false, identity.Bridge: false,
	} {
		dir := testca.Save(t, a.Issue(t, identity.NewName(role, "", "one")).WithLogin("first"))
		k, err := enrol.Service{Dir: dir, Role: role, CA: a.addresses.CA, Log: quiet}.Open(t.Context())
		check(t, err)
		if patience := k.Client().Patience; (patience > 0) != waits {
			t.Errorf("%s tries again for %s", role.WithArticle(), patience)
		}
	}
}
