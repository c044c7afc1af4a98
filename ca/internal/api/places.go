package api

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/saltgate/saltgate/internal/base/share"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

const (
	placesOfAFleet = 2
	placesOfAdmins = 16
	waitingByPlace = 4 // one that waits holds a gateway's place too, which minions need in order to renew
)

// places bounds the heavy calls of one fleet's people, or of the admins, in number and in time.
type places struct {
	admitted *semaphore.Weighted // running or waiting
	turns    share.Turns
}

// Line is where heavy calls of one kind wait for their fleet's places. The zero value is ready.
type Line struct {
	mu     sync.Mutex
	fleets map[string]places
}

func (l *Line) of(fleet string) places {
	l.mu.Lock()
	defer l.mu.Unlock()
	if known, ok := l.fleets[fleet]; ok {
		return known
	}
	if l.fleets == nil {
		l.fleets = map[string]places{}
	}
	n, newTurns := int64(placesOfAFleet), share.NewTimedTurns
	if fleet == identity.NoFleet {
		n, newTurns = placesOfAdmins, share.NewTurns
	}
	l.fleets[fleet] = places{semaphore.NewWeighted(n * (1 + waitingByPlace)), newTurns(n)}
	return l.fleets[fleet]
}

// Heavy makes a handler that reads a whole stream or list take turns with the other calls of its caller's fleet in the line.
func Heavy[Req, Resp any](line *Line, handler Handler[Req, Resp]) Handler[Req, Resp] {
	return func(ctx context.Context, c *Call, req Req) (resp Resp, err error) {
		places := line.of(c.Caller.Fleet)
		if isAdmitted := places.admitted.TryAcquire(1); !isAdmitted {
			return resp, errTooFast
		}
		defer places.admitted.Release(1)
		release, err := places.turns.Take(ctx)
		if err != nil {
			return resp, errTooFast
		}
		defer release()
		return handler(ctx, c, req)
	}
}
