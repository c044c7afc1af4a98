package bridge

import (
	"context"
	"sync"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/salt"
)

const keptJIDs = 10_000

// jobCache is the jids that the master is known to have in its job cache.
//
// For any other, Salt's local_cache files the first return as the job. Unless
// that names a target, it writes no list of minions, and then raises on every
// later return and on jobs.lookup_jid. So the first gets a target, and goes
// alone, as the two files are not written at once.
type jobCache struct {
	changed wake.Signal

	mu      sync.Mutex
	known   map[string]bool
	order   []string
	opening map[string]bool // bounded by the turns at the master
}

// reset is for a master that may have come back empty. Forgetting is harmless.
func (c *jobCache) reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.known, c.order = nil, nil
}

func (c *jobCache) add(jid string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known[jid] {
		return
	}
	if c.known == nil {
		c.known = map[string]bool{}
	}
	if c.known[jid], c.order = true, append(c.order, jid); len(c.order) > keptJIDs {
		delete(c.known, c.order[0])
		c.order = c.order[1:]
	}
}

func (c *jobCache) has(jid string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.known[jid]
}

// open waits for its turn, and reports whether the caller's return is the first.
// If so, the caller must close.
func (c *jobCache) open(ctx context.Context, jid string) (first bool, err error) {
	err = c.changed.Until(ctx, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		if first = !c.known[jid] && !c.opening[jid]; first {
			if c.opening == nil {
				c.opening = map[string]bool{}
			}
			c.opening[jid] = true
		}
		return first || c.known[jid]
	})
	return first, err
}

func (c *jobCache) close(jid string) {
	c.mu.Lock()
	delete(c.opening, jid)
	c.mu.Unlock()
	c.changed.Fire()
}

// putToMaster sends a minion's load. Only the wait before that ends with ctx.
func (b *bridge) putToMaster(ctx context.Context, id string, load salt.Map) (salt.Value, error) {
	jid := load.Get("jid").Text()
	if load.Get("cmd").Text() != "_return" || jid == "req" {
		return b.master.Request(b.life, id, load)
	}
	first, err := b.cached.open(ctx, jid)
	if err != nil {
		return nil, master.Untaken(err)
	}
	if !first {
		return b.master.Request(b.life, id, load)
	}
	defer b.cached.close(jid)
	v, err := b.master.Request(b.life, id, load.With("tgt", salt.List(salt.Str(id))).With("tgt_type", salt.Str("list")))
	if err == nil {
		b.cached.add(jid)
	}
	return v, err
}
