package admin

import (
	"context"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

const (
	dialTime = 6 * time.Second
	// A URL is dialled this often while its minions are away, and while it has never worked.
	suspectEvery  = 2 * time.Second
	unprovenEvery = 10 * time.Minute
	wayLasts      = 3 * dialTime
)

// ways tells a balancer that is down from hosts that are. It dials a URL once while minions use it, and again while they
// are away. Only the CA dials, and it advertises what it finds. A URL that has never worked from there shows nothing,
// as the centre often has no route to it.
type ways struct {
	self func() (*identity.Credential, error) // an admin's

	mu   sync.Mutex
	urls map[string]*way
}

type way struct {
	isDue     bool
	hasWorked bool
	tried     time.Time
	problem   error
}

// inUse is told the URLs of a fleet that has connected minions.
func (w *ways) inUse(urls []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, url := range urls {
		if w.urls[url] == nil {
			put(&w.urls, url, &way{})
		}
		known := w.urls[url]
		known.isDue = known.isDue || !known.hasWorked && time.Since(known.tried) > unprovenEvery
	}
}

// suspect has the URLs tried soon.
func (w *ways) suspect(urls []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, url := range urls {
		if known := w.urls[url]; known != nil && known.hasWorked {
			known.isDue = time.Since(known.tried) > suspectEvery
		}
	}
}

// broken returns those that have lately failed.
func (w *ways) broken() (all []bus.BrokenWay) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for url, known := range w.urls {
		if known.hasWorked && fault.CauseOf(known.problem) != "" && time.Since(known.tried) < wayLasts {
			all = append(all, bus.BrokenWay{URL: url, Why: *wire.ReasonOf(known.problem)})
		}
	}
	return all
}

// Run dials until ctx ends.
func (w *ways) Run(ctx context.Context) {
	retry.Every(ctx, time.Second, func() {
		for _, url := range w.due() {
			w.note(url, w.dial(ctx, url))
		}
	})
}

func (w *ways) due() (urls []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for url, known := range w.urls {
		if known.isDue {
			urls = append(urls, url)
		}
	}
	return urls
}

func (w *ways) note(url string, problem error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.urls[url] = &way{hasWorked: w.urls[url].hasWorked || problem == nil, tried: time.Now(), problem: problem}
}

func (w *ways) dial(ctx context.Context, url string) error {
	ctx, cancel := context.WithTimeout(ctx, dialTime)
	defer cancel()
	self, err := w.self()
	if err != nil {
		return err
	}
	dialer, err := tunnel.Options{}.Dialer()
	if err != nil {
		return err
	}
	link, err := Edge{dialer, self}.open(ctx, url, 0)
	if err == nil {
		link.Close()
	}
	return err
}
