package bus

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/saltgate/saltgate/internal/base/fault"
)

const (
	// A lasting reader makes up to firstPlacements within placementTime, before it reads.
	placementTime   = 5 * time.Second
	firstPlacements = 16
	// It makes the rest while it reads, and then stays where it is: its node may have no copy of the stream.
	placementEvery = time.Second
	maxPlacements  = 64
	// A try that times out holds up the reading, so few may fail.
	maxFailedPlacements = 3
)

// placement gets a reader a consumer on the node that it is connected to. A cluster picks a node at random, so the only
// way is to make consumers until one lands there.
type placement struct {
	conn     *Conn
	limit    int
	tries    int
	failures int
	nextTry  time.Time
	isNear   bool
}

// first returns the consumer to start with, which may be on another node.
func (p *placement) first(ctx context.Context, r Reader) (jetstream.Consumer, error) {
	for began := time.Now(); ; {
		consumer, err := p.try(ctx, r)
		if err != nil {
			return nil, err
		}
		if p.isNear || p.tries >= min(p.limit, firstPlacements) || time.Since(began) >= placementTime {
			return consumer, nil
		}
		p.conn.discard(consumer)
	}
}

// isDue reports whether it is time for move.
func (p *placement) isDue() bool {
	return !p.isNear && p.tries < p.limit && p.failures < maxFailedPlacements && time.Now().After(p.nextTry)
}

// move makes one more try, for the messages that reading has not had yet.
func (p *placement) move(ctx context.Context, rest Reader, reading *puller) error {
	consumer, err := p.try(ctx, rest)
	if err != nil {
		p.failures++
		p.conn.log.Info("a reader stays on another NATS node for now", "stream", rest.Stream, fault.Attr(err))
		return nil
	}
	if !p.isNear {
		p.conn.discard(consumer)
		return nil
	}
	// The far one ends with its stream. So while it lives, its numbers mean the same to the new one.
	if err := reading.checkAlive(ctx); err != nil {
		p.conn.discard(consumer)
		return err
	}
	return reading.open(consumer)
}

func (p *placement) try(ctx context.Context, r Reader) (jetstream.Consumer, error) {
	consumer, err := p.conn.createConsumer(ctx, r)
	p.tries++
	p.nextTry = time.Now().Add(placementEvery)
	if err != nil {
		return nil, err
	}
	cluster := consumer.CachedInfo().Cluster
	p.isNear = cluster == nil || cluster.Leader == p.conn.ConnectedServerName()
	return consumer, nil
}
