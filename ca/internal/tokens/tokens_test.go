package tokens

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

func wantRefusal(t *testing.T, err error, cause string) {
	t.Helper()
	if !refusal.Is(err) || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want a refusal with %q", err, cause)
	}
}

func TestATokenThatCouldNotWorkIsRefused(t *testing.T) {
	sound := caapi.TokenRequest{Name: identity.NewName(identity.Minion, "", ""), Uses: 1, TTL: caapi.Seconds(time.Hour)}
	if err := checkTokenRequest(sound); err != nil {
		t.Fatal(err)
	}
	for cause, spoil := range map[string]func(*caapi.TokenRequest){
		"admits nobody":            func(r *caapi.TokenRequest) { r.Uses = 0 },
		"must expire":              func(r *caapi.TokenRequest) { r.TTL = 0 },
		"unknown role":             func(r *caapi.TokenRequest) { r.Role = "master" },
		"does not join by token":   func(r *caapi.TokenRequest) { r.Name = identity.NewName(identity.NATS, "", "") },
		"not a fleet name":         func(r *caapi.TokenRequest) { r.Fleet = "Blue Team" },
		"belongs to no fleet":      func(r *caapi.TokenRequest) { r.Role = identity.Gateway },
		"both an id and a pattern": func(r *caapi.TokenRequest) { r.ID, r.Pattern = "a", "a*" },
	} {
		req := sound
		spoil(&req)
		wantRefusal(t, checkTokenRequest(req), cause)
	}
}

func TestATokenCoversOnlyItsRoleAndIDs(t *testing.T) {
	minion := func(id string) identity.Name { return identity.NewName(identity.Minion, "", id) }
	named, patterned := token{Name: minion("db")}, token{Name: minion(""), Pattern: "web-*"}
	if err := errors.Join(named.covers(minion("db")), patterned.covers(minion("web-1"))); err != nil {
		t.Error(err)
	}
	wantRefusal(t, named.covers(minion("db2")), `for the id "db"`)
	wantRefusal(t, named.covers(identity.NewName(identity.Admin, "", "db")), "for a minion")
	wantRefusal(t, patterned.covers(minion("db-1")), `for ids like "web-*"`)
	wantRefusal(t, patterned.covers(minion("web-/")), "a slash")
}

func TestAUseIsSpentOnceAndCanBeGivenBack(t *testing.T) {
	once := token{Uses: 1, Expires: time.Now().Add(time.Hour)}
	first, second := claimOf("a", nil, 0), claimOf("b", nil, 0)
	if err := once.spend(first); err != nil {
		t.Fatal(err)
	}
	if err := once.spend(first); !errors.Is(err, store.ErrUnchanged) {
		t.Errorf("the same use again: %v", err)
	}
	wantRefusal(t, once.spend(second), "spent")
	if err := errors.Join(once.refund(first), once.spend(second)); err != nil {
		t.Errorf("after a refund: %v", err)
	}
	once.Expires = time.Now().Add(-time.Second)
	wantRefusal(t, once.spend(second), "expired")
}
