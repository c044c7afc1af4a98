package page

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

const password = "correct horse battery"

func TestBeyondLoopbackItNeedsALoginAndTLS(t *testing.T) {
	for access, want := range map[Access]string{
		{Listen: "127.0.0.1:1"}:                             "<nil>",
		{Listen: "[::1]:1"}:                                 "<nil>",
		{Listen: ":1"}:                                      "open to anybody",
		{Listen: "10.0.0.5:1", PlainHTTP: true}:             "open to anybody",
		{Listen: ":1", Password: "short"}:                   "fewer than 12",
		{Listen: ":1", Password: password}:                  "in clear",
		{Listen: ":1", Password: password, Cert: "absent"}:  "certificate",
		{Listen: ":1", Password: password, PlainHTTP: true}: "<nil>",
	} {
		if got := fmt.Sprint(access.Check()); !strings.Contains(got, want) {
			t.Errorf("%+v gave %s, want %q", access, got, want)
		}
	}
}

func guarded(a Access) http.Handler {
	return a.Guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), slog.New(slog.DiscardHandler))
}

func TestWithNoLoginItAnswersOnlyUnderLoopbackNames(t *testing.T) {
	for host, want := range map[string]int{
		"localhost:4680": 200, "127.0.0.1": 200, "[::1]:4680": 200, "rebound.example:4680": 421, "localhost.example": 421,
	} {
		if got := get(guarded(Access{}), "http://"+host+"/").Code; got != want {
			t.Errorf("%s gave %d, want %d", host, got, want)
		}
	}
}

func TestLoginsAreCheckedAndGuessesBounded(t *testing.T) {
	h := guarded(Access{User: "admin", Password: password})
	try := func(user, password string) int {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.SetBasicAuth(user, password)
		h.ServeHTTP(w, r)
		return w.Code
	}
	got := fmt.Sprint(
		get(h, "http://localhost/").Code,
		try("root", password),
		try("admin", "guess"),
		try("admin", password),
	)
	if got != "401 401 401 200" {
		t.Errorf("no login, a wrong user, a wrong password and the right ones gave %s", got)
	}
	for guesses := 0; try("admin", "guess") != http.StatusTooManyRequests; guesses++ {
		if guesses > 1000 {
			t.Fatal("guesses are never slowed")
		}
	}
}
