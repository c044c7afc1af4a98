package api

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/saltgate/saltgate/internal/protocol/identity"
)

const (
	placesOfAFleet = 2
	placesOfAdmins = 16
	waitingByPlace = 4 // one that waits holds a gateway's place too, which minions need in order to renew
)

// places bounds the heavy calls of one fleet's people, or of the admins.
type places struct{ running, admitted *semaphore.Weighted }

type placesByFleet struct {
	mu     sync.Mutex
	fleets map[string]places
}

func (p *placesByFleet) of(fleet string) places {
	p.mu.Lock()
	defer p.mu.Unlock()
	if known, ok := p.fleets[fleet]; ok {
		return known
	}
	n := int64(placesOfAFleet)
	if fleet == identity.NoFleet {
		n = placesOfAdmins
	}
	p.fleets[fleet] = places{semaphore.NewWeighted(n), semaphore.NewWeighted(n * (1 + waitingByPlace))}
	return p.fleets[fleet]
}

// Heavy makes a handler that reads a whole stream take turns with the other such calls of its caller's fleet.
func Heavy[Req, Resp any](s *Server, handler Handler[Req, Resp]) Handler[Req, Resp] {
	return func(ctx context.Context, c *Call, req Req) (resp Resp, err error) {
		places := s.places.of(c.Caller.Fleet)
		if isAdmitted := places.admitted.TryAcquire(1); !isAdmitted {
			return resp, errTooFast
		}
		defer places.admitted.Release(1)
		if err := places.running.Acquire(ctx, 1); err != nil {
			return resp, err
		}
		defer places.running.Release(1)
		return handler(ctx, c, req)
	}
}
