package page

import (
	"context"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/share"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/health"
)

// Pages shows a source to each reader. It must be run, to have a history.
type Pages struct {
	source Source

	mu     sync.Mutex
	fleets map[string]*fleetPage // of those whose people have looked lately, and under "" the admins'
}

// fleetPage is what the readers of one fleet share.
type fleetPage struct {
	looked   time.Time   // the lock of Pages guards it
	turns    share.Turns // for readers of jobs, as the CA takes them all for the page's own
	history  history
	expiries cache[string, caapi.Expiries]
	recent   cache[bool, caapi.Page[admin.Job]] // by whether the reader sees functions
	failures cache[string, map[string]string]
}

const jobReaders = 2

// NewPages returns the pages of source.
func NewPages(source Source) *Pages {
	return &Pages{source: source, fleets: map[string]*fleetPage{"": {turns: share.NewTurns(jobReaders)}}}
}

// Of returns what one person may see.
func (p *Pages) Of(reader identity.Name) http.Handler {
	p.mu.Lock()
	defer p.mu.Unlock()
	fleet := fleetOf(reader)
	if p.fleets[fleet] == nil {
		p.fleets[fleet] = &fleetPage{turns: share.NewTimedTurns(jobReaders)}
	}
	shared := p.fleets[fleet]
	shared.looked = time.Now()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		(&visit{fleetPage: shared, source: p.source, reader: reader, w: w}).serve(r)
	})
}

func (p *Pages) inUse() map[string]*fleetPage {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.fleets, func(fleet string, page *fleetPage) bool { return fleet != "" && time.Since(page.looked) > keptFor })
	return maps.Clone(p.fleets)
}

// Run notes the number of connected minions until ctx ends.
func (p *Pages) Run(ctx context.Context) {
	retry.Every(ctx, sampleEvery, func() {
		for fleet, page := range p.inUse() {
			status := p.source.Status(fleet)
			if minions := minionsOf(status); minions.Unknown == 0 && status.Centre.State != health.Unknown {
				page.history.add(time.Now(), minions.Connected)
			}
		}
	})
}
