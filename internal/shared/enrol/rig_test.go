package enrol_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/enrol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	quiet  = slog.New(slog.DiscardHandler)
	secret = []byte("the token's secret")
	caName = identity.NewName(identity.CA, "", "ca")
	edge   = identity.NewName(identity.Gateway, "", "edge")
)

// authority serves enrolment and renewal, and can lose its answers.
type authority struct {
	*testca.CA
	addresses identity.Addresses
	lose      atomic.Int32 // so many answers

	mu    sync.Mutex
	asked []*ecdsa.PublicKey
}

func serve(t *testing.T, ca *testca.CA, as *identity.Credential) *authority {
	a := &authority{CA: ca}
	s := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { a.answer(t, w, r) }))
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.Listener = tls.NewListener(s.Listener, testca.Source(as).ServerTLS())
	a.addresses.CA = []string{s.Listener.Addr().String()}
	s.Start()
	t.Cleanup(s.Close)
	return a
}

func newAuthority(t *testing.T) *authority {
	ca := testca.New(t)
	return serve(t, ca, ca.Issue(t, caName))
}

func (a *authority) answer(t *testing.T, w http.ResponseWriter, r *http.Request) {
	var req caapi.EnrolRequest
	check(t, json.NewDecoder(r.Body).Decode(&req))
	csr, err := x509.ParseCertificateRequest(req.CSR)
	check(t, err)
	key, _ := csr.PublicKey.(*ecdsa.PublicKey)
	a.mu.Lock()
	a.asked = append(a.asked, key)
	a.mu.Unlock()
	name, err := a.Trust.Issued(r.TLS.PeerCertificates)
	if r.URL.Path == string(caapi.Enrol) && bytes.Equal(req.Secret, secret) {
		name, err = identity.NewName(req.Role, "", req.ID), nil
	}
	if err != nil {
		http.Error(w, `{"error": "unknown"}`, http.StatusForbidden)
		return
	}
	if a.lose.Load() > 0 {
		a.lose.Add(-1)
		panic(http.ErrAbortHandler)
	}
	chain := a.Chain(t, testca.Leaf(name, time.Now(), time.Hour), key)
	check(t, json.NewEncoder(w).Encode(caapi.Grant{Chain: identity.RawChain(chain), Addresses: a.addresses, Login: "granted"}))
}

// keys returns the key of each request so far.
func (a *authority) keys() []*ecdsa.PublicKey {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.asked
}

func (a *authority) token() enrol.Token {
	return enrol.Token{
		Secret:    secret,
		Root:      sha256.Sum256(a.Root.Cert.Raw),
		Realm:     a.Trust.Realm,
		Role:      identity.Gateway,
		Addresses: a.addresses,
	}
}

func (a *authority) enrol(t *testing.T, dir string, token enrol.Token) error {
	return enrol.Request{
		Dir:   dir,
		Token: token,
		Role:  edge.Role,
		ID:    edge.ID,
		Route: caapi.Direct(a.addresses.CA),
		Wait:  time.Minute,
		Log:   quiet,
	}.Enrol(
		t.Context(),
	)
}

// keeper returns that of an hour's certificate of some age.
func (a *authority) keeper(t *testing.T, age time.Duration) *enrol.Keeper {
	dir := testca.Save(t, a.IssueAt(t, edge, time.Now().Add(-age), time.Hour).WithLogin("first"))
	k, err := enrol.Service{Dir: dir, Role: edge.Role, CA: a.addresses.CA, Log: quiet}.Open(t.Context())
	check(t, err)
	return k
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
