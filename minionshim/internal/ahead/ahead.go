// Package ahead has the file server's answers ready before the minion asks, which it does one question at a time.
//
// Every answer is the master's own, to this minion. It is used only on the connection for which it was fetched, only if
// the request would have gone to the same master, and only if it was asked for, or its file looked at again, within
// maxAge and after the latest job came.
//
// The shim has one Shared, and a Reader for each local connection. All of it is safe for concurrent use.
package ahead

import (
	"context"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/minionshim/internal/uplink"
)

// Far is the round trip from which it is worth more work of the master's to spare one.
const Far = 20 * time.Millisecond

const (
	maxAge = 2 * time.Second
	// maxFetches bounds the shim's requests that no minion has made yet.
	maxFetches = 8
	// maxRemembered bounds the questions whose order is kept for the next run.
	maxRemembered = 2048
)

// Client is what this package needs of uplink.Client.
type Client interface {
	Exchange(ctx context.Context, bridge wire.Bridge, r uplink.Request) (message.Reply, error)
	RoundTrip() time.Duration
}

// Shared is what the readers have in common.
type Shared struct {
	client  Client
	tasks   *task.Group
	fetches chan struct{}

	mu       sync.Mutex
	outdated time.Time
	next     map[question]question // what was last asked after each
}

// NewShared returns one that fetches in tasks.
func NewShared(client Client, tasks *task.Group) *Shared {
	return &Shared{client: client, tasks: tasks, fetches: make(chan struct{}, maxFetches), next: map[question]question{}}
}

// Outdate bars every answer that has been asked for so far.
func (s *Shared) Outdate() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outdated = time.Now()
}

func (s *Shared) isFresh(asked time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return asked.After(s.outdated) && time.Since(asked) <= maxAge
}

func (s *Shared) isFar() bool { return s.client.RoundTrip() >= Far }

func (s *Shared) remember(first, then question) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.next) >= maxRemembered {
		clear(s.next)
	}
	s.next[first] = then
}

// followers returns what came after q the last time, up to n questions.
func (s *Shared) followers(q question, n int) (later []question) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for q, found := s.next[q]; found && len(later) < n; q, found = s.next[q] {
		later = append(later, q)
	}
	return later
}
