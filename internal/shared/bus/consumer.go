package bus

import (
	"context"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

// consumerLife is how long NATS keeps a consumer that nobody uses.
const consumerLife = 30 * time.Second

// read uses a plain consumer with no acknowledgements, and gives up at the first gap. The library's ordered consumer
// would resume by sequence number, and its fetch ends by the clock while a slow link is still delivering.
func (c *Conn) read(ctx context.Context, r Reader, placements int, caughtUp func() (goOn bool)) error {
	reconnects := c.Stats().Reconnects // first, as what Prepare learns does not outlast a break
	if r.Prepare != nil {
		after, err := r.Prepare(ctx)
		if err != nil {
			return err
		}
		r.After = after
	}
	placing := placement{conn: c, limit: placements}
	consumer, err := placing.first(ctx, r)
	if err != nil {
		return err
	}
	p := &puller{conn: c}
	defer p.close()
	if err := p.open(consumer); err != nil {
		return err
	}
	for isCaughtUp := false; ; {
		if !isCaughtUp && p.left == 0 {
			isCaughtUp = true
			if !caughtUp() {
				return nil
			}
		}
		if !c.IsConnected() || c.Stats().Reconnects != reconnects {
			return errors.New("the connection to NATS was lost")
		}
		if isCaughtUp && placing.isDue() {
			if err := placing.move(ctx, r.after(p.lastSeq), p); err != nil {
				return err
			}
		}
		if err := p.step(ctx, r.Each); err != nil {
			return err
		}
	}
}

// after returns r for the messages that follow seq. A seq of zero means that none was read.
func (r Reader) after(seq uint64) Reader {
	if seq > 0 {
		r.After, r.Since = seq, time.Time{}
	}
	return r
}

func (r Reader) consumerConfig() jetstream.ConsumerConfig {
	config := jetstream.ConsumerConfig{
		FilterSubject: r.Filter, AckPolicy: jetstream.AckNonePolicy,
		MemoryStorage: true, Replicas: 1, InactiveThreshold: consumerLife,
	}
	if r.After > 0 {
		config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverByStartSequencePolicy, r.After+1
	}
	if !r.Since.IsZero() {
		config.DeliverPolicy, config.OptStartTime = jetstream.DeliverByStartTimePolicy, &r.Since
	}
	return config
}

// createConsumer gives it a name that no other login can guess. A bridge reads the roster under any of its fleet's names that is free.
func (c *Conn) createConsumer(ctx context.Context, r Reader) (jetstream.Consumer, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	config, self := r.consumerConfig(), c.self().Name
	config.Name = rand.Text()
	if self.Role != identity.Bridge || r.Stream != RosterStream {
		return c.js.CreateConsumer(ctx, string(r.Stream), config)
	}
	config.Description = config.Name // or NATS would hand out another bridge's, as being the same
	names := rosterReaders(self.Fleet)
	for _, i := range mathrand.Perm(len(names)) {
		config.Name = names[i]
		consumer, err := c.js.CreateConsumer(ctx, string(r.Stream), config)
		if !errors.Is(err, jetstream.ErrConsumerExists) {
			return consumer, err
		}
	}
	return nil, fault.New("stop the bridges that are not needed", "the fleet has %d readers of the roster already", len(names))
}

// discard waits for no answer, since an idle consumer ends by itself anyway.
func (c *Conn) discard(consumer jetstream.Consumer) {
	info := consumer.CachedInfo()
	_ = c.Publish("$JS.API.CONSUMER.DELETE."+info.Stream+"."+info.Name, nil)
}
