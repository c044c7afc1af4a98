package enrolment

import (
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// maxSearches allows one from each replica of the CA.
const maxSearches = 8

// Searcher tells the CA when the bridge has last heard from minions that the gateways say are gone. A gateway cannot
// forge that. Its exported fields are set before Run.
type Searcher struct {
	Self identity.Source
	Conn *bus.Conn
	// Call asks minions for a sign of life, and reports whether one could reach this bridge.
	Call func(ids []string) bool

	asked chan bus.Search

	mu    sync.Mutex
	heard map[string]time.Time
}

// NewSearcher returns one that has heard nobody.
func NewSearcher(self identity.Source, conn *bus.Conn) *Searcher {
	return &Searcher{Self: self, Conn: conn, asked: make(chan bus.Search, maxSearches), heard: map[string]time.Time{}}
}

// Hear notes a request that a minion has signed.
func (s *Searcher) Hear(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heard[id] = time.Now()
}

// Forget drops a minion that has left the roster.
func (s *Searcher) Forget(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.heard, id)
}

// Take takes one search from NATS. The CA asks again if it gets no answer.
func (s *Searcher) Take(m *nats.Msg) {
	search, err := bus.Decode[bus.Search](m.Data)
	if err != nil || len(search.Nonce) > 64 || len(search.Minions) > bus.MaxSearched {
		return
	}
	select {
	case s.asked <- search:
	default:
	}
}

// Run answers until ctx ends.
func (s *Searcher) Run(ctx context.Context) {
	var searches errgroup.Group
	searches.SetLimit(maxSearches)
	defer searches.Wait() //nolint:errcheck // the CA asks again
	for {
		select {
		case search := <-s.asked:
			searches.Go(func() error { return s.answer(ctx, search) })
		case <-ctx.Done():
			return
		}
	}
}

func (s *Searcher) answer(ctx context.Context, search bus.Search) error {
	hasCalled := s.Call(search.Minions)
	retry.Sleep(ctx, bus.SearchTime)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	self := s.Self()
	finding := bus.Finding{Nonce: search.Nonce, Bridge: self.Name.ID, HasCalled: hasCalled, Heard: s.silences(search.Minions)}
	data, err := finding.Sign(self.Key)
	if err != nil {
		return err
	}
	return s.Conn.Publish(bus.Vouches(self.Name.Fleet, search.Nonce), data)
}

func (s *Searcher) silences(ids []string) map[string]time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	silences := map[string]time.Duration{}
	for _, id := range ids {
		if when, ok := s.heard[id]; ok {
			silences[id] = time.Since(when)
		}
	}
	return silences
}
