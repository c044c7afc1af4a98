package page

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
)

// Pages has a Page of all fleets, and one for each fleet whose people have looked lately. It must be run, to have a history.
type Pages struct {
	sourceOf func(fleet string) Source

	mu     sync.Mutex
	pages  map[string]*Page
	looked map[string]time.Time
}

// NewPages takes the source of one fleet, or with no fleet of all.
func NewPages(sourceOf func(fleet string) Source) *Pages {
	return &Pages{sourceOf: sourceOf, pages: map[string]*Page{"": New(sourceOf(""))}, looked: map[string]time.Time{}}
}

// Of returns one fleet's, or with no fleet that of all.
func (p *Pages) Of(fleet string) http.Handler {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pages[fleet] == nil {
		p.pages[fleet] = New(p.sourceOf(fleet))
	}
	p.looked[fleet] = time.Now()
	return p.pages[fleet]
}

func (p *Pages) inUse() []*Page {
	p.mu.Lock()
	defer p.mu.Unlock()
	for fleet, when := range p.looked {
		if fleet != "" && time.Since(when) > keptFor {
			delete(p.pages, fleet)
			delete(p.looked, fleet)
		}
	}
	return slices.Collect(maps.Values(p.pages))
}

// Run notes the number of connections until ctx ends.
func (p *Pages) Run(ctx context.Context) {
	retry.Every(ctx, sampleEvery, func() {
		for _, page := range p.inUse() {
			if page.source.Live() {
				page.history.add(time.Now(), connections(page.source.Status()))
			}
		}
	})
}
