package identity_test

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/testca"
)

func TestAnExpiredIdentityLoadsWhole(t *testing.T) {
	want := testca.New(t).IssueAt(t, web, time.Now().Add(-2*time.Hour), time.Hour)
	want.Addresses = identity.Addresses{URLs: []string{"https://a"}, CA: []string{"b:1"}, NATS: []string{"tls://c:2"}}
	got, err := identity.Load(testca.Save(t, want))
	check(t, err)
	if got.Name != web || !got.Key.Equal(want.Key) || !got.Enrolled.Equal(want.Enrolled) ||
		got.Lifetime() != time.Hour || !reflect.DeepEqual(got.Addresses, want.Addresses) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestDamageIsNotTakenForAnEmptyDirectory(t *testing.T) {
	if _, err := identity.Load(filepath.Join(t.TempDir(), "absent")); !errors.Is(err, identity.ErrNone) {
		t.Errorf("no directory gave %v", err)
	}
	cred, foreign := testca.New(t).Issue(t, web), testca.Save(t, testca.New(t).Issue(t, web))
	for _, file := range []string{identity.KeyFile, identity.CertFile, identity.RootFile} {
		theirs, err := os.ReadFile(filepath.Join(foreign, file))
		check(t, err)
		for _, content := range [][]byte{nil, theirs, theirs[:len(theirs)/5]} {
			dir := testca.Save(t, cred)
			check(t, os.WriteFile(filepath.Join(dir, file), content, 0o600))
			if _, err := identity.Load(dir); fault.Hint(err) == "" || errors.Is(err, identity.ErrNone) {
				t.Errorf("%s of %d bytes gave %v", file, len(content), err)
			}
		}
	}
}

func TestAChangeOfKeyMayStopAnywhere(t *testing.T) {
	ca := testca.New(t)
	cred := ca.Issue(t, web)
	dir := testca.Save(t, cred)
	next, err := identity.EnsureKey(dir, identity.NextKeyFile)
	check(t, err)
	if got, err := identity.Load(dir); err != nil || !got.Key.Equal(cred.Key) {
		t.Errorf("before the new certificate: not the old key; %v", err)
	}
	cred.Chain = ca.Chain(t, testca.Leaf(web, time.Now(), time.Hour), &next.PublicKey)
	check(t, cred.Save(dir))
	if got, err := identity.Load(dir); err != nil || !got.Key.Equal(next) {
		t.Errorf("after the new certificate: not the new key; %v", err)
	}
}

func TestEnsureKeyNeverReplacesOne(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	path := filepath.Join(dir, identity.KeyFile)
	key, err := identity.EnsureKey(dir, identity.KeyFile)
	check(t, err)
	info, err := os.Stat(path)
	check(t, err)
	if runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("its mode is %s", info.Mode())
	}
	// As OpenSSL writes it, and Notepad saves it.
	der, err := x509.MarshalECPrivateKey(key)
	check(t, err)
	text := append(
		pem.EncodeToMemory(&pem.Block{Type: "EC PARAMETERS", Bytes: []byte{6, 0}}),
		pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})...)
	check(t, os.WriteFile(path, append([]byte("\ufeff"), bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))...), 0o600))
	if again, err := identity.EnsureKey(dir, identity.KeyFile); err != nil || !again.Equal(key) {
		t.Errorf("the key changed; %v", err)
	}
	check(t, os.WriteFile(path, []byte("damaged"), 0o600))
	if _, err := identity.EnsureKey(dir, identity.KeyFile); err == nil {
		t.Error("a damaged key was replaced")
	}
}

func TestRenewalIsSpreadAfterAThirdOfTheLifetime(t *testing.T) {
	ca, issued := testca.New(t), time.Unix(1_900_000_000, 0)
	distinct := map[time.Duration]bool{}
	for range 20 {
		after := ca.IssueAt(t, web, issued, 12*time.Hour).RenewAt().Sub(issued)
		distinct[after] = true
		if after < 4*time.Hour || after > 5*time.Hour {
			t.Errorf("it renews after %s", after)
		}
	}
	if len(distinct) < 5 {
		t.Errorf("all renew at %v", distinct)
	}
}

func TestAHolderFollowsRenewalButKeepsItsName(t *testing.T) {
	ca := testca.New(t)
	cred := ca.Issue(t, web)
	dir := testca.Save(t, cred)
	if _, err := identity.Hold(dir, identity.Gateway); fault.Hint(err) == "" {
		t.Errorf("another role gave %v", err)
	}
	holder, err := identity.Hold(dir, identity.Minion)
	check(t, err)
	reload := func(by *testca.CA, name identity.Name) error {
		cred.Trust, cred.Chain = by.Trust, by.Chain(t, testca.Leaf(name, time.Now(), time.Hour), &cred.Key.PublicKey)
		check(t, cred.Save(dir))
		return holder.Reload()
	}
	check(t, reload(ca, web))
	renewed := cred.Chain[0]
	if reload(ca, gateway) == nil || reload(testca.New(t), web) == nil || reload(testca.Under(t, ca.Root, "other"), web) == nil {
		t.Error("it took on another identity")
	}
	if !holder.Current().Chain[0].Equal(renewed) {
		t.Error("it does not hold the renewed certificate")
	}
}
