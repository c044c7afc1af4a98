package returns

import (
	"context"
	"sync"

	"github.com/saltgate/saltgate/internal/base/wake"
)

const keptJIDs = 10_000

// JobCache is the jids that the master is known to have in its job cache. The zero value is ready.
//
// For any other, Salt's local_cache files the first return as the job. Unless that names a target, it writes no list
// of minions, and then raises on every later return and on jobs.lookup_jid. So the first gets a target, and goes
// alone, as the two files are not written at once.
type JobCache struct {
	changed wake.Signal

	mu    sync.Mutex
	known map[string]bool
	order []string
	begun map[string]bool // bounded by the turns at the master
}

// Reset is for a master that may have come back empty. Forgetting is harmless.
func (c *JobCache) Reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.known = nil
	c.order = nil
}

// Add notes that the master has the job.
func (c *JobCache) Add(jid string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known[jid] {
		return
	}
	if c.known == nil {
		c.known = map[string]bool{}
	}
	c.known[jid] = true
	c.order = append(c.order, jid)
	if len(c.order) > keptJIDs {
		delete(c.known, c.order[0])
		c.order = c.order[1:]
	}
}

func (c *JobCache) has(jid string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.known[jid]
}

// begin waits while another return is filing the job, and reports whether the caller's is the first. If so, the
// caller must call end.
func (c *JobCache) begin(ctx context.Context, jid string) (isFirst bool, err error) {
	for {
		changed := c.changed.Next()
		isFirst, isKnown := c.tryBegin(jid)
		if isFirst || isKnown {
			return isFirst, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false, context.Cause(ctx)
		}
	}
}

func (c *JobCache) tryBegin(jid string) (isFirst, isKnown bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known[jid] || c.begun[jid] {
		return false, c.known[jid]
	}
	if c.begun == nil {
		c.begun = map[string]bool{}
	}
	c.begun[jid] = true
	return true, false
}

func (c *JobCache) end(jid string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.begun, jid)
	c.changed.Fire()
}
