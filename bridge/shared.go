package bridge

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/salt"
)

const (
	// gatherFor is how long a question that another minion has just asked waits for more.
	gatherFor   = 40 * time.Millisecond
	keptAskings = 4096
)

var (
	fileCommands = []string{
		"_serve_file", "_file_find", "_file_hash", "_file_hash_and_stat", "_file_list", "_file_list_emptydirs", "_dir_list", "_symlink_list", "_file_envs",
	}
	// These answer every minion alike. Somebody's own backend may not.
	stockBackends = []string{"roots", "git", "gitfs", "hg", "hgfs", "svn", "svnfs", "s3", "s3fs", "minion", "minionfs"}
)

// sharedCalls lets minions that ask the file server the same thing share one call.
// A request joins only a call that has not begun, so no answer is older than it.
type sharedCalls struct {
	mu      sync.Mutex
	waiting map[string]*sharedCall
	latest  map[string]asking
}

type sharedCall struct {
	riders int
	opener string
	joined context.CancelFunc // by another minion
	cancel context.CancelFunc
	done   chan struct{}
	reply  salt.Value
	err    error
}

type asking struct {
	minion string
	at     time.Time
}

func (b *bridge) sharesFiles(id string) bool {
	own := func(backend string) bool { return !slices.Contains(stockBackends, backend) }
	return !b.NoShortcuts && b.keys.IsFiled(id) && !slices.ContainsFunc(b.master.Config().Options.List("fileserver_backend"), own)
}

// shareCall returns the master's answer to load, which only reads.
func (b *bridge) shareCall(ctx context.Context, id string, load salt.Map) (salt.Value, error) {
	s, load := &b.shared, load.Without("id")
	key := string(load.Pack())
	s.mu.Lock()
	c := s.waiting[key]
	if c == nil {
		c = b.beginCall(key, id, load)
	}
	if c.riders++; id != c.opener {
		c.joined()
	}
	s.mu.Unlock()
	select {
	case <-c.done:
		return c.reply, c.err
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.riders--; c.riders == 0 && s.waiting[key] == c {
		delete(s.waiting, key)
		c.cancel()
	}
	return nil, master.Untaken(context.Cause(ctx))
}

// beginCall is called with the lock held.
func (b *bridge) beginCall(key, id string, load salt.Map) *sharedCall {
	s := &b.shared
	if s.waiting == nil {
		s.waiting = map[string]*sharedCall{}
	}
	ctx, cancel := context.WithCancel(b.life)
	alone, joined := context.WithCancel(ctx)
	c, last := &sharedCall{opener: id, joined: joined, cancel: cancel, done: make(chan struct{})}, s.latest[key]
	s.waiting[key] = c
	b.workers.Go(func() {
		defer close(c.done)
		defer cancel()
		if wait := time.Until(last.at.Add(gatherFor)); wait > 0 && last.minion != id {
			retry.Sleep(ctx, wait)
		}
		release, err := b.turns.Turn(alone, master.Queries, id)
		if err != nil && ctx.Err() == nil { // the others must not wait for the opener's slow requests
			release, err = b.turns.Turn(ctx, master.Queries, master.NoMinion+key)
		}
		if s.begun(key, c, id); err != nil {
			c.err = master.Untaken(err)
			return
		}
		defer release()
		c.reply, c.err = b.master.Own(b.life, load.Get("cmd").Text(), load.Without("cmd")...)
	})
	return c
}

func (s *sharedCalls) begun(key string, c *sharedCall, id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting[key] == c {
		delete(s.waiting, key)
	}
	if s.latest == nil || len(s.latest) >= keptAskings {
		s.latest = map[string]asking{}
	}
	s.latest[key] = asking{id, time.Now()}
}
