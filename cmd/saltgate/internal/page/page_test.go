package page

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

// fixed is an installation that never changes. e2e/watch has a real one, and a browser.
type fixed struct {
	minions []admin.Minion
	status  admin.Status
	job     admin.Job
	overdue []caapi.Entry
	cutOff  bool
}

func (f fixed) Live() bool              { return !f.cutOff }
func (f fixed) Status() admin.Status    { return f.status }
func (f fixed) Minions() []admin.Minion { return f.minions }
func (f fixed) Jobs() []admin.Job       { return []admin.Job{f.job} }

func (f fixed) Job(_ context.Context, _, jid string) (admin.Job, error) {
	if jid != f.job.JID {
		return admin.Job{}, fmt.Errorf("no job has the jid %s", jid)
	}
	return f.job, nil
}

func (f fixed) Expiries(context.Context) (caapi.Expiries, error) {
	if f.cutOff {
		return caapi.Expiries{}, errors.New("refused")
	}
	return caapi.Expiries{Overdue: len(f.overdue), First: f.overdue}, nil
}

func get(h http.Handler, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w
}

func manyMinions(n int) (f fixed) {
	for i := range n {
		m := admin.Minion{ID: fmt.Sprintf("Web%05d", i), Fleet: "default", State: "connected", Gateway: fmt.Sprint("gw", i%4)}
		if i%10 == 0 {
			m.State = "disconnected"
		}
		f.minions = append(f.minions, m)
	}
	return f
}

func TestTheBrowserGetsOneScreenOfALargeFleet(t *testing.T) {
	p := New(manyMinions(50_000))
	for query, want := range map[string]string{
		"":                         "1 to 100 of 50,000",
		"page=500":                 "49,901 to 50,000 of 50,000",
		"page=9999":                "49,901 to 50,000 of 50,000",
		"page=-1&q=GW1":            "1 to 100 of 12,500",
		"q=gw1+web4999":            "1 to 2 of 2",
		"state=disconnected&q=gw2": "1 to 100 of 2,500",
		"q=nobody":                 "None found",
	} {
		body := get(p, "/minions?"+query).Body.String()
		if rows := strings.Count(body, `scope="row"`); !strings.Contains(body, want) || rows > pageSize {
			t.Errorf("%q gave %d rows, or not %q", query, rows, want)
		}
	}
}

func BenchmarkSearch50000(b *testing.B) {
	p := New(manyMinions(50_000))
	for b.Loop() {
		get(p, "/minions?q=gw1+web4")
	}
}

func TestOtherPeoplesTextStaysText(t *testing.T) {
	const evil = "\"'><x>\u202e"
	part := admin.Part{ID: evil, Running: true, Region: evil, Software: evil}
	p := New(fixed{
		minions: []admin.Minion{
			{ID: evil, Fleet: "default", State: "connected", Gateway: evil, Address: evil, Software: evil, Salt: evil, Why: evil},
		},
		status:  admin.Status{Gateways: []admin.Gateway{{Part: part}}, Bridges: []admin.Bridge{{Part: part, Why: evil}}},
		job:     admin.Job{JID: "1", Fleet: evil, Bridge: evil, Minions: []admin.Verdict{{ID: evil, Verdict: message.Verdict(evil)}}},
		overdue: []caapi.Entry{{Name: identity.Name{Role: identity.Minion, ID: evil}}},
	})
	for _, target := range []string{"/", "/minions", "/job?jid=1", "/job?jid=<x>", "/minions?q=<x>&state=<x>"} {
		w := get(p, target)
		if body := w.Body.String(); strings.Contains(body, "<x>") || regexp.MustCompile(">[^<]*\u202e").MatchString(body) ||
			!strings.Contains(body, "&lt;x&gt;") {
			t.Errorf("%s gave\n%s", target, body)
		}
		if !strings.HasPrefix(w.Header().Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s has no policy", target)
		}
	}
}

func TestItSaysWhatItCannotKnowAndTakesNoWrites(t *testing.T) {
	p := New(fixed{cutOff: true})
	body := get(p, "/").Body.String()
	if !strings.Contains(body, "cannot read from NATS") || !strings.Contains(body, "The CA does not answer") {
		t.Errorf("got\n%s", body)
	}
	w := httptest.NewRecorder()
	p.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/minions", nil))
	if w.Code != http.StatusMethodNotAllowed {
		t.Errorf("a POST gave %d", w.Code)
	}
}

func TestTheChartKeepsADayWithItsDipsAndGaps(t *testing.T) {
	var h history
	start := time.Now()
	for at := time.Duration(0); at <= 25*time.Hour; at += sampleEvery {
		switch {
		case at == 20*time.Hour:
			h.add(start.Add(at), 0)
		case at/time.Hour != 10:
			h.add(start.Add(at), 50)
		}
	}
	if c := h.draw(); c.Span != "24 h" || c.Top != 50 || strings.Count(c.Line, "M") != 2 || strings.Count(c.Line, ",100.0") != 1 {
		t.Errorf("got %+v", c)
	}
}
