// Package page is the read-only status page. It is drawn on the server, so the browser
// gets one screen of a list however long that is, and other people's text only as text.
package page

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"html/template"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/health"
)

//go:embed assets templates
var files embed.FS

var templates = template.Must(template.New("").Funcs(formats).ParseFS(files, "templates/*.html"))

const (
	// patience bounds a question to NATS or the CA.
	patience = 8 * time.Second

	policy = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

// visit is one request of one reader.
type visit struct {
	*fleetPage
	source Source
	reader identity.Name
	status admin.Status
	query  url.Values
	path   string
	w      http.ResponseWriter
}

func (v *visit) serve(r *http.Request) {
	for key, value := range map[string]string{"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff"} {
		v.w.Header().Set(key, value)
	}
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		v.w.Header().Set("Allow", "GET, HEAD")
		http.Error(v.w, "this page changes nothing", http.StatusMethodNotAllowed)
		return
	}
	name := strings.TrimPrefix(r.URL.Path, "/")
	if info, err := fs.Stat(files, name); err == nil && path.Dir(name) == "assets" && !info.IsDir() {
		http.ServeFileFS(v.w, r, files, name)
		return
	}
	v.status, v.query, v.path = v.source.Status(fleetOf(v.reader)), r.URL.Query(), r.URL.EscapedPath()
	if name == "job" || name == "jobs" || name == "minion" {
		release, err := v.turns.Take(r.Context())
		if err != nil {
			v.showUnavailable(fault.New("try again in a moment", "too many are looking at jobs at once"))
			return
		}
		defer release()
	}
	// Other readers share some of the answers, so those do not end with this one.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), patience)
	defer cancel()
	switch name {
	case "":
		v.showOverview(ctx)
	case "minions":
		v.showMinions()
	case "minion":
		v.showMinion(ctx)
	case "jobs":
		v.showJobs(ctx)
	case "job":
		v.showJob(ctx)
	case "events":
		v.showEvents()
	default:
		v.showMissing(fault.New("", "there is no page at this address"))
	}
}

// fleet returns the reader's own, or for an admin the one that is asked for, if any.
func (v *visit) fleet() caapi.InFleet {
	return caapi.InFleet{Fleet: cmp.Or(fleetOf(v.reader), v.query.Get("fleet"))}
}

// cannotSee says why NATS is not worth asking now.
func (v *visit) cannotSee() error {
	if v.status.Centre.State != health.Unknown {
		return nil
	}
	return v.status.Centre.Err()
}

// frame is what every view has.
type frame[V any] struct {
	Title, Tab string
	Root       string // leads back to the top, under whatever prefix a proxy has
	Health     health.Health
	Now        time.Time
	View       V
}

func show[V any](v *visit, status int, name, title string, view V) {
	root := cmp.Or(strings.Repeat("../", max(0, strings.Count(v.path, "/")-1)), "./")
	var html bytes.Buffer
	if err := templates.ExecuteTemplate(&html, name+".html", frame[V]{title, name, root, v.status.Health, time.Now(), view}); err != nil {
		http.Error(v.w, err.Error(), http.StatusInternalServerError)
		return
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.WriteHeader(status)
	_, _ = html.WriteTo(v.w) // the browser has gone
}

// problem is an error as the page shows it. The zero value is none.
type problem struct{ Text, Hint string }

func problemOf(err error) problem {
	if err == nil {
		return problem{}
	}
	return problem{err.Error(), fault.Hint(err)}
}

func (v *visit) showMissing(why error) {
	show(v, http.StatusNotFound, "missing", "Not found", problemOf(why))
}

func (v *visit) showUnavailable(why error) {
	show(v, http.StatusServiceUnavailable, "missing", "Not available now", problemOf(why))
}
