// Package page is the read-only status page. It is drawn on the server, so the browser
// gets one screen of a list however long that is, and other people's text only as text.
package page

import (
	"bytes"
	"context"
	"embed"
	"html/template"
	"net/http"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

// Source is what the page shows. An admin.View is one.
type Source interface {
	Live() bool
	Status() admin.Status
	Minions() []admin.Minion
	Jobs() []admin.Job
	Job(ctx context.Context, fleet, jid string) (admin.Job, error)
	Expiries(context.Context) (caapi.Expiries, error)
}

//go:embed assets templates
var files embed.FS

const (
	// freshFor is how long one look at the minions serves all readers.
	freshFor = 3 * time.Second
	// patience bounds a question to NATS or the CA.
	patience = 10 * time.Second

	policy = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

// Page shows one source to whoever reaches it.
type Page struct {
	source    Source
	mux       http.ServeMux
	templates *template.Template
	history   history
	minions   cache[[]minion]
	expiries  cache[expiries]
	verdicts  verdicts
}

// New returns the page of source.
func New(source Source) *Page {
	p := &Page{source: source, templates: template.Must(template.New("").Funcs(formats).ParseFS(files, "templates/*.html"))}
	p.mux.Handle("GET /assets/", http.FileServerFS(files))
	p.mux.HandleFunc("GET /{$}", p.showOverview)
	p.mux.HandleFunc("GET /minions", p.showMinions)
	p.mux.HandleFunc("GET /job", p.showJob)
	return p
}

func (p *Page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for key, value := range map[string]string{
		"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer", "Cache-Control": "no-store",
	} {
		w.Header().Set(key, value)
	}
	p.mux.ServeHTTP(w, r)
}

// frame is what every view has.
type frame[V any] struct {
	Title string
	Live  bool
	Now   time.Time
	View  V
}

func show[V any](p *Page, w http.ResponseWriter, status int, name, title string, view V) {
	var html bytes.Buffer
	if err := p.templates.ExecuteTemplate(&html, name+".html", frame[V]{title, p.source.Live(), time.Now(), view}); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = html.WriteTo(w) // the browser has gone
}

// cache makes any number of readers cost as much as one.
type cache[V any] struct {
	mu    sync.Mutex
	at    time.Time
	value V
}

func (c *cache[V]) get(maxAge time.Duration, load func() V) V {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.at) >= maxAge {
		c.value, c.at = load(), time.Now()
	}
	return c.value
}
