// Package loadgen is a fleet of simulated minions, for `saltgate bench` and the
// project's own benchmark. They run nothing that a job tells them to.
package loadgen

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
	"github.com/saltgate/saltgate/minionshim"
)

// Answer makes a job's return, or nil for none.
type Answer func(ctx context.Context, minion *minionshim.Simulated, job salt.Map) salt.Map

// Generator must be closed.
type Generator struct {
	Tally *tally.Tally
	Jobs  atomic.Int64 // that have reached a minion

	sim     minionshim.Simulation
	life    context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	minions []*minionshim.Simulated
}

// New returns a generator with no minions.
func New(urls []string, dialer tunnel.Dialer, answer Answer, log *slog.Logger) *Generator {
	c := &Generator{Tally: tally.New(log)}
	c.life, c.stop = context.WithCancel(context.Background())
	c.sim = minionshim.Simulation{
		URLs:   urls,
		Dialer: dialer,
		Tally:  c.Tally,
		Run: func(ctx context.Context, m *minionshim.Simulated, job salt.Map) salt.Map {
			c.Jobs.Add(1)
			return answer(ctx, m, job)
		},
	}
	return c
}

// Add starts a minion.
func (c *Generator) Add(cred *identity.Credential) *minionshim.Simulated {
	m := c.sim.Add(cred)
	c.running.Go(func() { m.Run(c.life) })
	c.mu.Lock()
	defer c.mu.Unlock()
	c.minions = append(c.minions, m)
	return m
}

// Minions returns those that have been added.
func (c *Generator) Minions() []*minionshim.Simulated {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.minions[:len(c.minions):len(c.minions)]
}

// Connected counts those whose connection was made after since.
func (c *Generator) Connected(since time.Time) (n int) {
	for _, m := range c.Minions() {
		if m.ConnectedSince().After(since) {
			n++
		}
	}
	return n
}

// Close disconnects all, and waits for that.
func (c *Generator) Close() {
	c.stop()
	c.running.Wait()
}

// Return is the load with which a minion reports result.
func Return(id string, job salt.Map, result salt.Value) salt.Map {
	return salt.Map{
		{Key: "cmd", Value: salt.Str("_return")},
		{Key: "id", Value: salt.Str(id)},
		{Key: "success", Value: salt.Bool(true)},
		{Key: "return", Value: result},
		{Key: "retcode", Value: salt.Int(0)},
		{Key: "jid", Value: salt.Str(job.Get("jid").Text())},
		{
			Key:   "fun",
			Value: salt.Str(job.Get("fun").Text()),
		},
		{Key: "fun_args", Value: salt.List()},
		{Key: "user", Value: salt.Str(job.Get("user").Text())},
	}
}

// Ping answers test.ping, if it is surely for this minion, and nothing else.
func Ping(_ context.Context, m *minionshim.Simulated, job salt.Map) salt.Map {
	if kind := job.Get("tgt_type").Text(); job.Get("fun").Text() != "test.ping" || kind != "glob" && kind != "list" {
		return nil
	}
	return Return(m.ID(), job, salt.Bool(true))
}
