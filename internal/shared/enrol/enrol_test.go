package enrol_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/enrol"
)

func TestALostAnswerIsAskedForWithTheSameKey(t *testing.T) {
	a, dir := newAuthority(t), t.TempDir()
	a.lose.Store(1)
	check(t, a.enrol(t, dir, a.token()))
	cred, err := identity.Load(dir)
	check(t, err)
	if keys := a.keys(); len(keys) != 2 || !keys[0].Equal(keys[1]) || cred.Name != edge || !slices.Equal(cred.Addresses.CA, a.addresses.CA) {
		t.Errorf("%d requests gave %+v", len(keys), cred)
	}
}

func TestTheSecretGoesOnlyToTheTokensCA(t *testing.T) {
	ca := testca.New(t)
	withOurRoot := testca.New(t).Issue(t, caName)
	withOurRoot.Chain[2] = ca.Root.Cert
	for why, server := range map[string]*identity.Credential{
		"another installation":    testca.New(t).Issue(t, caName),
		"one that shows our root": withOurRoot,
		"another realm":           testca.Under(t, ca.Root, "other").Issue(t, caName),
		"an expired CA":           ca.IssueAt(t, caName, time.Now().Add(-2*time.Hour), time.Hour),
		"a gateway":               ca.Issue(t, edge),
	} {
		a := serve(t, ca, server)
		request := enrol.Request{
			Dir:   t.TempDir(),
			Token: a.token(),
			Role:  edge.Role,
			ID:    edge.ID,
			Route: caapi.Direct(a.addresses.CA),
			Log:   quiet,
		}
		if err := request.Enrol(t.Context()); err == nil || len(a.keys()) > 0 {
			t.Errorf("%s got the secret; %v", why, err)
		}
	}
}

func TestARefusalIsNotRetriedAndLeavesNoIdentity(t *testing.T) {
	a, dir := newAuthority(t), t.TempDir()
	spent, ofAMinion := a.token(), a.token()
	spent.Secret, ofAMinion.Role = []byte("spent"), identity.Minion
	if err := a.enrol(t, dir, ofAMinion); fault.Hint(err) == "" || len(a.keys()) != 0 {
		t.Errorf("a token of another role gave %v", err)
	}
	if err := a.enrol(t, dir, spent); !errors.Is(err, caapi.ErrRefused) || len(a.keys()) != 1 {
		t.Errorf("%d requests gave %v", len(a.keys()), err)
	}
	if _, err := identity.Load(dir); !errors.Is(err, identity.ErrNone) {
		t.Errorf("loading gave %v", err)
	}
}

func TestAGrantThatDoesNotFitIsNotStored(t *testing.T) {
	ca := testca.New(t)
	cred := ca.Issue(t, edge)
	dir := testca.Save(t, cred)
	for why, chain := range map[string][][]byte{
		"nothing":     nil,
		"another key": identity.RawChain(ca.Issue(t, edge).Chain),
		"another CA":  identity.RawChain(testca.New(t).Chain(t, testca.Leaf(edge, time.Now(), time.Hour), &cred.Key.PublicKey)),
	} {
		if enrol.Accept(dir, *cred, caapi.Grant{Chain: chain}) == nil {
			t.Errorf("%s was accepted", why)
		}
	}
	if got, err := identity.Load(dir); err != nil || !got.Chain[0].Equal(cred.Chain[0]) {
		t.Errorf("the identity changed; %v", err)
	}
}

func TestAServiceEnrolsOnceUnderAnIDOfItsOwn(t *testing.T) {
	a := newAuthority(t)
	open := func(dir, token, id string) string {
		t.Helper()
		k, err := enrol.Service{Dir: dir, Role: identity.Gateway, Token: token, ID: id, Log: quiet}.Open(t.Context())
		check(t, err)
		return k.Current().Name.ID
	}
	dir, named := t.TempDir(), a.token()
	named.ID = "named"
	if _, err := (enrol.Service{Dir: dir, Role: identity.Gateway}).Open(t.Context()); fault.Hint(err) == "" {
		t.Errorf("no token gave %v", err)
	}
	first := open(dir, a.token().Encode(), "")
	if again := open(dir, "not even a token", "other"); again != first || len(a.keys()) != 1 {
		t.Errorf("%q became %q", first, again)
	}
	if second := open(t.TempDir(), a.token().Encode(), ""); second == first {
		t.Errorf("two services on one host are both %q", first)
	}
	byToken := open(t.TempDir(), named.Encode(), "")
	byFlag := open(t.TempDir(), a.token().Encode(), "flag")
	if byToken != "named" || byFlag != "flag" {
		t.Errorf("the ids are %q and %q", byToken, byFlag)
	}
}
