// Package metrics is each part's figures for Prometheus. A label's value is a constant,
// a role or a fleet that the CA has made, and never an id or anything else of a peer's.
//
// It writes the text format itself, as Prometheus's client would add 5 MiB to the memory
// of every shim.
package metrics

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const prefix = "saltgate_"

// Registry is the metrics of one process. A nil one takes them, and shows none.
type Registry struct {
	mu       sync.Mutex // also keeps scrapes apart
	families map[string]*family
	ready    []func() bool // of each part
	others   []func(io.Writer) error
}

// family is the series of one name, which several parts may add to.
type family struct {
	kind, help string
	readers    []func() []sample
}

type sample struct {
	suffix string
	labels []string
	value  float64
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func label(name, value string) string { return name + `="` + escaper.Replace(value) + `"` }

// NewRegistry returns one that names the release.
func NewRegistry(version string) *Registry {
	r := &Registry{families: map[string]*family{}}
	r.add("build_info", "gauge", "Always 1, with the release as a label.", func() []sample {
		return []sample{{labels: []string{label("version", version)}, value: 1}}
	})
	return r
}

func (r *Registry) change(do func()) {
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		do()
	}
}

func (r *Registry) add(name, kind, help string, read func() []sample) {
	r.change(func() {
		if r.families[name] == nil {
			r.families[name] = &family{kind: kind, help: help}
		}
		r.families[name].readers = append(r.families[name].readers, read)
	})
}

// Include adds metrics that are in the text format already.
func (r *Registry) Include(write func(io.Writer) error) {
	r.change(func() { r.others = append(r.others, write) })
}

func (r *Registry) scrape() (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(r.families)) {
		f := r.families[name]
		fmt.Fprintf(&text, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", prefix+name, f.help, f.kind)
		for _, read := range f.readers {
			for _, s := range read() {
				text.WriteString(prefix + name + s.suffix)
				if len(s.labels) > 0 {
					text.WriteString("{" + strings.Join(s.labels, ",") + "}")
				}
				text.WriteString(" " + strconv.FormatFloat(s.value, 'f', -1, 64) + "\n")
			}
		}
	}
	for _, write := range r.others {
		if err := write(&text); err != nil {
			return "", err
		}
	}
	return text.String(), nil
}

func (r *Registry) isReady() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.ready) > 0 && !slices.ContainsFunc(r.ready, func(isReady func() bool) bool { return !isReady() })
}

// Handler serves /metrics, /healthz and /readyz.
func (r *Registry) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "alive") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !r.isReady() {
			http.Error(w, "not ready", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ready")
	})
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		text, err := r.scrape()
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		fmt.Fprint(w, text)
	})
	return mux
}
