package page

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/testca"
)

// guarded returns a guard whose pages say whose they are.
func guarded(a Access, roster map[identity.Name]seal.PublicKey) *Guard {
	return &Guard{
		Access: a, Live: func() bool { return true }, Tally: tally.New(slog.New(slog.DiscardHandler)),
		KeyOf: func(name identity.Name) seal.PublicKey { return roster[name] },
		PageOf: func(reader identity.Name) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, "page of %q", fleetOf(reader)) })
		},
	}
}

// follow opens a link as a browser does, and returns the page or the status.
func follow(g *Guard, link string) string {
	w := get(g, link)
	if w.Code == http.StatusSeeOther {
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("Cookie", w.Header().Get("Set-Cookie"))
		w = httptest.NewRecorder()
		g.ServeHTTP(w, r)
	}
	if w.Code != http.StatusOK {
		return fmt.Sprint(w.Code)
	}
	return w.Body.String()
}

func TestALinkHasItsMakersRights(t *testing.T) {
	ca, roster := testca.New(t), map[identity.Name]seal.PublicKey{}
	linkOf := func(role identity.Role, id string, life time.Duration) string {
		self := ca.Issue(t, identity.NewName(role, "shop", id))
		if roster[self.Name] == nil && id != "revoked" {
			roster[self.Name] = seal.PublicKeyOf(self.Key.Public())
		}
		link, err := Link("http://localhost", self, life)
		if err != nil {
			t.Fatal(err)
		}
		return link
	}
	for _, c := range []struct{ name, link, want string }{
		{"no login, on loopback", "http://localhost/", "401"},
		{"an admin's", linkOf(identity.Admin, "ann", time.Hour), `page of ""`},
		{"an operator's", linkOf(identity.Operator, "bob", time.Hour), `page of "shop"`},
		{"a viewer's", linkOf(identity.Viewer, "cy", time.Hour), `page of "shop"`},
		{"under another key", linkOf(identity.Admin, "ann", time.Hour), "401"},
		{"a revoked person's", linkOf(identity.Admin, "revoked", time.Hour), "401"},
		{"an expired one", linkOf(identity.Admin, "late", -time.Second), "401"},
		{"one that never ends", linkOf(identity.Admin, "eternal", 2*MaxLinkLife), "401"},
		{"a minion's", linkOf(identity.Minion, "web1", time.Hour), "401"},
		{"nonsense", "http://localhost/?login=x.y", "401"},
	} {
		if got := follow(guarded(Access{}, roster), c.link); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestGuessesAreBoundedAndKeepNobodyElseOut(t *testing.T) {
	g := guarded(Access{User: "admin", Password: password}, nil)
	try := func(from, user, password string) int {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.RemoteAddr = from
		r.SetBasicAuth(user, password)
		g.ServeHTTP(w, r)
		return w.Code
	}
	const admin = "192.0.2.1:1000"
	got := fmt.Sprint(get(g, "/").Code, try(admin, "root", password), try(admin, "admin", "guess"), try(admin, "admin", password))
	if got != "401 401 401 200" {
		t.Errorf("no login, a wrong user, a wrong password and the right ones gave %s", got)
	}
	for guesses := 0; try(fmt.Sprintf("[2001:db8::%x]:1000", guesses), "admin", "guess") != http.StatusTooManyRequests; guesses++ {
		if guesses > 1000 {
			t.Fatal("guesses from one network are never slowed")
		}
	}
	if got := try(admin, "admin", password); got != http.StatusOK {
		t.Errorf("the admin then gets %d", got)
	}
}
