package master

import (
	"context"
)

// Turn is one request's turn at the master. It lets the steps of that request share a turn, whichever of them needs
// it first. It is for one goroutine.
type Turn struct {
	wait    func(context.Context) (release func(), err error)
	release func()
}

// NewTurn returns a turn that is taken with wait.
func NewTurn(wait func(context.Context) (release func(), err error)) *Turn { return &Turn{wait: wait} }

// Take waits for the turn, unless it is held already.
func (t *Turn) Take(ctx context.Context) error {
	if t.IsHeld() {
		return nil
	}
	release, err := t.wait(ctx)
	if err != nil {
		return Untaken(err)
	}
	t.release = release
	return nil
}

// IsHeld reports whether the turn has been taken, and not released.
func (t *Turn) IsHeld() bool { return t.release != nil }

// Release gives the turn up, if it is held.
func (t *Turn) Release() {
	if t.IsHeld() {
		t.release()
		t.release = nil
	}
}
