package page

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/health"
)

// fixed is an installation that never changes. e2e/watch has a real one, and a browser.
type fixed struct {
	minions []admin.Minion
	status  admin.Status
	job     admin.Job
	event   admin.Event
	overdue []caapi.Entry
}

func (f fixed) Status(string) admin.Status                          { return f.status }
func (f fixed) Minions(admin.MinionsRequest) iter.Seq[admin.Minion] { return slices.Values(f.minions) }

func (f fixed) InFull(s admin.Summary) (admin.Minion, bool) {
	return f.minions[slices.IndexFunc(f.minions, func(m admin.Minion) bool { return m.ID == s.ID })], true
}

func (f fixed) Summaries(string) iter.Seq[admin.Summary] {
	var all []admin.Summary
	for _, m := range f.minions {
		all = append(all, m.Summary())
	}
	return slices.Values(all)
}

func (f fixed) Events(admin.EventsRequest) (admin.Events, error) {
	return admin.Events{Items: []admin.Event{f.event}}, nil
}

func (f fixed) Jobs(context.Context, admin.JobsRequest, identity.Name) (caapi.Page[admin.Job], error) {
	return caapi.Page[admin.Job]{Items: []admin.Job{f.job}}, nil
}

func (f fixed) Job(_ context.Context, _, jid string) (admin.Job, error) {
	if jid != f.job.JID {
		return admin.Job{}, fmt.Errorf("no job has the jid %s", jid)
	}
	return f.job, nil
}

func (f fixed) Results(context.Context, admin.ResultsRequest) (admin.Job, error) { return f.job, nil }

func (f fixed) Expiries(context.Context, string) (caapi.Expiries, error) {
	return caapi.Expiries{Overdue: len(f.overdue), First: f.overdue}, nil
}

func adminsPage(f fixed) http.Handler {
	return NewPages(f).Of(identity.NewName(identity.Admin, "", "ann"))
}

func get(h http.Handler, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w
}

func manyMinions(n int) (f fixed) {
	for i := range n {
		m := admin.Minion{ID: fmt.Sprintf("Web%05d", i), Fleet: "default", Gateway: fmt.Sprint("gw", i%4), Health: health.Worst()}
		if i%10 == 0 {
			m.Health.State = health.Down
		}
		f.minions = append(f.minions, m)
	}
	return f
}

func TestTheBrowserGetsOneScreenOfALargeFleet(t *testing.T) {
	p := adminsPage(manyMinions(50_000))
	for query, want := range map[string]string{
		"":                 "1 to 100 of 50,000",
		"page=500":         "49,901 to 50,000 of 50,000",
		"page=9999":        "49,901 to 50,000 of 50,000",
		"page=-1&q=GW1":    "1 to 100 of 12,500",
		"q=gw1+web4999":    "1 to 2 of 2",
		"state=down&q=gw2": "1 to 100 of 2,500",
		"q=nobody":         "None found",
	} {
		body := get(p, "/minions?"+query).Body.String()
		if rows := strings.Count(body, `scope="row"`); !strings.Contains(body, want) || rows > pageSize {
			t.Errorf("%q gave %d rows, or not %q", query, rows, want)
		}
	}
}

func TestOtherPeoplesTextStaysText(t *testing.T) {
	const evil = "`\"'><x>\u202e"
	inJSON, _ := json.Marshal(evil)
	ill := health.Health{State: health.Down, Why: evil, Next: evil}
	part := admin.Part{ID: evil, Running: true, Region: evil, Software: evil, Health: ill}
	m := admin.Minion{ID: evil, Fleet: "default", Gateway: evil, Address: evil, Software: evil, Salt: evil, Why: evil, Notice: evil, Health: ill}
	p := adminsPage(fixed{
		minions: []admin.Minion{m},
		status: admin.Status{
			Health: ill, Fleets: []admin.Fleet{{Unwell: []admin.Minion{m}}},
			Gateways: []admin.Gateway{{Part: part}}, Bridges: []admin.Bridge{{Part: part, Notice: evil}},
		},
		job: admin.Job{
			JID: "1", Fleet: evil, Bridge: evil, Function: inJSON,
			Minions: []admin.Verdict{{ID: evil, Verdict: message.Returned, Retcode: new(int64(1)), Return: inJSON}},
		},
		event:   admin.Event{Role: identity.Minion, ID: evil, Text: evil},
		overdue: []caapi.Entry{{Name: identity.Name{Role: identity.Minion, ID: evil}}},
	})
	for _, target := range []string{
		"/", "/minions", "/minion?id=x", "/jobs?minion=<x>", "/job?jid=1", "/job?jid=<x>", "/minions?q=<x>&state=<x>", "/events",
	} {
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
	p := adminsPage(fixed{status: admin.Unseen(fault.NATSDown.Wrap(errors.New("NATS is away")))})
	for _, target := range []string{"/", "/minions", "/jobs", "/job?jid=1"} {
		if body := get(p, target).Body.String(); !strings.Contains(body, "NATS is away") || strings.Contains(body, `well"`) {
			t.Errorf("%s gave\n%s", target, body)
		}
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
	if c := h.draw(start.Add(25 * time.Hour)); c.Span != "24 h" || c.Top != 50 || strings.Count(c.Line, "M") != 2 || strings.Count(c.Line, ",100.0") != 1 {
		t.Errorf("got %+v", c)
	}
}
