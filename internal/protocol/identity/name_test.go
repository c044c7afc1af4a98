package identity_test

import (
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/testca"
)

var (
	web     = identity.NewName(identity.Minion, "", "web")
	gateway = identity.NewName(identity.Gateway, "", "edge")

	oddIDs = []string{"web.example.com", "a b", "müller", "100%", "%2F", "a?b#c", "*", "a\nb", "\x1b[2J", "...", strings.Repeat("é", 127)}
)

func TestAnyIDThatSaltTakesSurvivesACertificate(t *testing.T) {
	ca := testca.New(t)
	for _, id := range oddIDs {
		for _, role := range []identity.Role{identity.Minion, identity.Bridge, identity.Gateway} {
			want := identity.NewName(role, "eu-1", id)
			got, err := ca.Trust.Verify(ca.Issue(t, want).Chain, role, time.Now())
			if got != want || err != nil || strings.ContainsAny(got.String(), "\n\x1b") {
				t.Errorf("%s came back as %s, %v", want, got, err)
			}
		}
	}
}

func TestBadNamesAreRefusedWithAHint(t *testing.T) {
	names := []identity.Name{{Role: "root", Fleet: identity.NoFleet, ID: "a"}, {Role: identity.Gateway, Fleet: "default", ID: "a"}}
	for _, id := range []string{"", ".", "..", "../a", `a\b`, "a\x00", "\xff", "a\n", "a\n\nb", strings.Repeat("a", 256)} {
		names = append(names, identity.NewName(identity.Minion, "", id))
	}
	for _, fleet := range []string{identity.NoFleet, "*", ">", "a.b", "Prod", "-a", "a\n", strings.Repeat("a", 64)} {
		names = append(names, identity.NewName(identity.Bridge, fleet, "a"))
	}
	for _, name := range names {
		if err := name.Check(); fault.Hint(err) == "" {
			t.Errorf("%#v gave %v", name, err)
		}
	}
}

func TestACertificateHoldsExactlyOneName(t *testing.T) {
	other := &url.URL{Scheme: "spiffe", Host: "minion", Path: "/default/db"}
	login := &url.URL{Scheme: "saltgate", Host: "bridge", Path: "/default"} // earlier releases added this
	if got, err := identity.NameIn([]*url.URL{other, login, web.URI()}); got != web || err != nil {
		t.Errorf("got %s, %v", got, err)
	}
	for _, uris := range [][]*url.URL{nil, {other}, {login}, {identity.SignerURI("r")}, {web.URI(), gateway.URI()}} {
		if got, err := identity.NameIn(uris); err == nil {
			t.Errorf("%v gave %s", uris, got)
		}
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
