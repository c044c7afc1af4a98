package caapi_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/testca"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var caName = identity.NewName(identity.CA, "", "ca")

func serve(t *testing.T, as *identity.Credential, handler http.HandlerFunc) string {
	s := httptest.NewUnstartedServer(handler)
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.Listener = tls.NewListener(s.Listener, testca.Source(as).ServerTLS())
	s.Start()
	t.Cleanup(s.Close)
	return s.Listener.Addr().String()
}

func answer(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, body, status) }
}

func call(ctx context.Context, t *testing.T, ca *testca.CA, addresses ...string) (string, error) {
	admin := testca.Source(ca.Issue(t, identity.NewName(identity.Admin, "", "root")))
	resp, err := caapi.NewToken.Call(ctx, caapi.As(admin, caapi.Direct(addresses)), caapi.TokenRequest{Name: identity.Name{ID: "web"}})
	return resp.Token, err
}

func TestCallPassesOverWhatCannotServe(t *testing.T) {
	ca := testca.New(t)
	self := ca.Issue(t, caName)
	impostor := func(http.ResponseWriter, *http.Request) { t.Error("an impostor got the request") }
	token, err := call(t.Context(), t, ca,
		"no port",
		serve(t, ca.Issue(t, identity.NewName(identity.Gateway, "", "edge")), impostor),
		serve(t, testca.New(t).Issue(t, caName), impostor),
		serve(t, self, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }),
		serve(t, self, answer(http.StatusServiceUnavailable, `{"error": "no NATS"}`)),
		serve(t, self, answer(http.StatusTooManyRequests, "")),
		serve(t, self, func(w http.ResponseWriter, r *http.Request) {
			var req caapi.TokenRequest
			err := json.NewDecoder(r.Body).Decode(&req)
			by, unknown := ca.Trust.Issued(r.TLS.PeerCertificates)
			_ = json.NewEncoder(w).Encode(caapi.TokenResponse{Token: fmt.Sprintln(r.Method, r.URL.Path, req.ID, by, errors.Join(err, unknown))})
		}))
	if want := "POST /v1/tokens/create web admin \"root\" <nil>\n"; token != want || err != nil {
		t.Errorf("got %q, %v", token, err)
	}
}

func TestARefusalIsFinalAndKeepsItsHint(t *testing.T) {
	ca := testca.New(t)
	self := ca.Issue(t, caName)
	willing := serve(t, self, answer(http.StatusOK, `{"token": "t"}`))
	for want, handler := range map[string]http.HandlerFunc{
		"revoked; enrol again":   answer(http.StatusForbidden, `{"error": "revoked", "hint": "enrol again"}`),
		"404 Not Found; check t": http.NotFound,
	} {
		_, err := call(t.Context(), t, ca, serve(t, self, handler), willing)
		if !errors.Is(err, caapi.ErrRefused) || !strings.Contains(err.Error()+"; "+fault.Hint(err), want) {
			t.Errorf("got %v (%s), want %q", err, fault.Hint(err), want)
		}
	}
	if _, err := call(t.Context(), t, ca); fault.Hint(err) == "" {
		t.Errorf("no address gave %v", err)
	}
}

func TestCallEndsWithItsContext(t *testing.T) {
	ca := testca.New(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	silent := serve(t, ca.Issue(t, caName), func(http.ResponseWriter, *http.Request) { cancel(); <-t.Context().Done() })
	if _, err := call(ctx, t, ca, silent); err == nil || errors.Is(err, caapi.ErrRefused) {
		t.Errorf("got %v", err)
	}
}

func TestOnlyAPatientClientAsksAgainWhenItIsTooFast(t *testing.T) {
	ca := testca.New(t)
	admin := testca.Source(ca.Issue(t, identity.NewName(identity.Admin, "", "root")))
	for patience, want := range map[time.Duration]error{0: caapi.ErrTooFast, time.Hour: nil} {
		var calls atomic.Int64
		address := serve(t, ca.Issue(t, caName), func(w http.ResponseWriter, r *http.Request) {
			status := http.StatusOK
			if n := calls.Add(1); n == 1 {
				status = http.StatusTooManyRequests
			}
			answer(status, "{}")(w, r)
		})
		client := caapi.As(admin, caapi.Direct([]string{address}))
		client.Patience = patience
		if _, err := caapi.NewToken.Call(t.Context(), client, caapi.TokenRequest{}); !errors.Is(err, want) {
			t.Errorf("with a patience of %s it ended with %v", patience, err)
		}
	}
}
