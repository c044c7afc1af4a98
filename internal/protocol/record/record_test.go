package record_test

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/testca"
)

var web = identity.NewName(identity.Minion, "", "web")

func TestARecordOpensUnchangedUnderItsOwnKey(t *testing.T) {
	ca := testca.New(t)
	data := testca.Sign(t, ca, "a", 7, "value")
	want := record.Record[string]{Key: "a", Version: 7, Value: "value"}
	if got, err := record.Open[string](ca.Trust, "a", data); got != want || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	if head := record.Peek(data); head.Key != "a" || head.Version != 7 {
		t.Errorf("peeked at %q, %d", head.Key, head.Version)
	}
	if got, err := record.Open[string](ca.Trust, "b", data); err == nil || got.Value != "" {
		t.Errorf("under another key: %+v, %v", got, err)
	}
	for i := range data {
		changed := bytes.Clone(data)
		changed[i] ^= 1
		if _, err := record.Open[string](ca.Trust, "a", changed); err == nil {
			t.Errorf("it opened with byte %d changed", i)
		}
	}
}

func TestOnlyTheCASignsRecords(t *testing.T) {
	ca := testca.New(t)
	admin := ca.Issue(t, identity.NewName(identity.Admin, "", "root"))
	for why, c := range map[string]struct {
		by   record.Signer
		want error
	}{
		"another CA":           {testca.New(t).Signer, identity.ErrForeign},
		"another realm":        {testca.Under(t, ca.Root, "other").Signer, identity.ErrForeign},
		"an admin":             {record.Signer{Cert: admin.Chain[0], Key: admin.Key}, identity.ErrForeign},
		"a stolen certificate": {record.Signer{Cert: ca.Signer.Cert, Key: admin.Key}, seal.ErrForged},
	} {
		data, err := record.Record[int]{Key: "a"}.Sign(c.by)
		check(t, err)
		if _, err := record.Open[int](ca.Trust, "a", data); !errors.Is(err, c.want) {
			t.Errorf("%s gave %v", why, err)
		}
	}
}

func TestOnlyAnActiveMemberWithItsKeyIsAdmitted(t *testing.T) {
	active := testca.Member(testca.New(t).Issue(t, web))
	check(t, active.Admit(web, active.Key))
	in := func(state record.State) record.Member { m := active; m.State = state; return m }
	for _, c := range []struct {
		err  error
		want string
	}{
		{record.Member{}.Admit(web, active.Key), "not on the roster"},
		{active.Admit(identity.NewName(identity.Minion, "other", "web"), active.Key), "not on the roster"},
		{active.Admit(identity.NewName(identity.Bridge, "", "web"), active.Key), "not on the roster"},
		{active.Admit(web, seal.PublicKeyOf(&testca.Key(t).PublicKey)), "another key"},
		{record.Member{Name: web, State: record.Active}.Admit(web, nil), "another key"},
		{in(record.Suspended).Admit(web, active.Key), "suspended"},
		{in(record.Revoked).Admit(web, active.Key), "revoked"},
		{in("of a later release").Admit(web, active.Key), "revoked"},
	} {
		if fault.Hint(c.err) == "" || !strings.Contains(c.err.Error(), c.want) {
			t.Errorf("got %v, want %q and a hint", c.err, c.want)
		}
	}
}

func TestAnIDHasOneToken(t *testing.T) {
	if got := record.Untoken(record.Token("a.*")); got != "a.*" {
		t.Errorf("got %q", got)
	}
	for _, token := range []string{"YR", "YQ==", "Y", "*", "Y\nQ"} { // "a" is YQ
		if id := record.Untoken(token); id != "" {
			t.Errorf("%q gave %q", token, id)
		}
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
