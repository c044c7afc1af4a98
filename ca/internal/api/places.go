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
	running, admitted *semaphore.Weighted
	time              share.Time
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
	n, part := int64(placesOfAFleet), share.UsualPart
	if fleet == identity.NoFleet {
		n, part = placesOfAdmins, placesOfAdmins // all of the time
	}
	l.fleets[fleet] = places{semaphore.NewWeighted(n), semaphore.NewWeighted(n * (1 + waitingByPlace)), share.NewTime(part)}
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
		if err := places.running.Acquire(ctx, 1); err != nil {
			return resp, err
		}
		defer places.running.Release(1)
		end, err := places.time.Begin(ctx)
		if err != nil {
			return resp, errTooFast
		}
		defer end()
		return handler(ctx, c, req)
	}
}
