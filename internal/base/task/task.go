// Package task gives goroutines an owner and an end. A Group is safe for concurrent use.
package task

import (
	"context"
	"sync"
)

// Group runs functions until it is stopped.
type Group struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// NewGroup returns a group whose context also ends with ctx.
func NewGroup(ctx context.Context) *Group {
	ctx, cancel := context.WithCancel(ctx)
	return &Group{ctx: ctx, cancel: cancel}
}

// Context is for work that must outlast its caller, and end with the group.
func (g *Group) Context() context.Context { return g.ctx }

// Go runs each function in a goroutine of its own.
func (g *Group) Go(functions ...func(context.Context)) {
	for _, f := range functions {
		g.running.Go(func() { f(g.ctx) })
	}
}

// Cancel ends the group's context.
func (g *Group) Cancel() { g.cancel() }

// Stop ends the group's context, and waits for its functions to return.
func (g *Group) Stop() {
	g.cancel()
	g.running.Wait()
}
