package bus

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

const (
	// pullBytes bounds what one reader has under way, so that it does not block a slow link for others.
	pullBytes = 256 << 10
	pullWait  = 2 * time.Second
	// placementTime is how long a lasting reader tries to get a consumer on the node that it is connected to.
	placementTime = 5 * time.Second
	maxPlacements = 16
	// consumerLife is how long NATS keeps a consumer that nobody uses.
	consumerLife = 30 * time.Second
)

// read uses a plain consumer with no acknowledgements, and gives up at the first gap. The library's ordered consumer
// would resume by sequence number, and its fetch ends by the clock while a slow link is still delivering.
func (c *Conn) read(ctx context.Context, r Reader, placeWithin time.Duration, caughtUp func() (goOn bool)) error {
	reconnects := c.Stats().Reconnects // first, as what Prepare learns does not outlast a break
	if r.Prepare != nil {
		after, err := r.Prepare(ctx)
		if err != nil {
			return err
		}
		r.After = after
	}
	consumer, err := c.createNear(ctx, r, placeWithin)
	if err != nil {
		return err
	}
	defer c.discard(consumer)
	p := &puller{conn: c, consumer: consumer, inbox: c.NewInbox(), left: consumer.CachedInfo().NumPending}
	p.sub, err = c.SubscribeSync(p.inbox + ".*")
	if err != nil {
		return err
	}
	defer p.sub.Unsubscribe() //nolint:errcheck // it ends with the connection at the latest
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
		if err := p.step(ctx, r.Each); err != nil {
			return err
		}
	}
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

// createNear makes consumers until one lands on the connected node, as a cluster picks one at random.
func (c *Conn) createNear(ctx context.Context, r Reader, within time.Duration) (jetstream.Consumer, error) {
	began := time.Now()
	for tries := 1; ; tries++ {
		consumer, err := c.createConsumer(ctx, r)
		if err != nil {
			return nil, err
		}
		cluster := consumer.CachedInfo().Cluster
		isNear := cluster == nil || cluster.Leader == c.ConnectedServerName()
		if isNear || tries == maxPlacements || time.Since(began) >= within {
			return consumer, nil
		}
		c.discard(consumer)
	}
}

// discard waits for no answer, since an idle consumer ends by itself anyway.
func (c *Conn) discard(consumer jetstream.Consumer) {
	info := consumer.CachedInfo()
	_ = c.Publish("$JS.API.CONSUMER.DELETE."+info.Stream+"."+info.Name, nil)
}

// puller takes one consumer's messages, with one pull under way at a time.
type puller struct {
	conn     *Conn
	consumer jetstream.Consumer
	inbox    string
	sub      *nats.Subscription

	received uint64 // messages in all
	left     uint64 // of those that were stored at the start
	pulls    int
	reply    string // of the pull that is under way, or ""
	bytes    int    // that it has brought
	isLarge  bool   // the next message is above pullBytes, and comes alone
}

// step deals with the next thing that the server sends.
func (p *puller) step(ctx context.Context, each func(Stored)) error {
	if err := p.pull(); err != nil {
		return err
	}
	wait, cancel := context.WithTimeout(ctx, pullWait+time.Second)
	defer cancel()
	msg, err := p.sub.NextMsgWithContext(wait)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, context.DeadlineExceeded):
		return p.afterSilence(ctx)
	case err != nil:
		return err
	case msg.Reply == "":
		return p.takeStatus(ctx, msg)
	}
	return p.takeMessage(msg, each)
}

func (p *puller) pull() error {
	if p.reply != "" {
		return nil
	}
	p.pulls++
	p.reply, p.bytes = fmt.Sprint(p.inbox, ".", p.pulls), 0
	request := fmt.Appendf(nil, `{"batch": %d, "max_bytes": %[1]d, "expires": %d}`, pullBytes, pullWait)
	if p.isLarge {
		request = fmt.Appendf(nil, `{"batch": 1, "expires": %d}`, pullWait)
	}
	info := p.consumer.CachedInfo()
	return p.conn.PublishRequest("$JS.API.CONSUMER.MSG.NEXT."+info.Stream+"."+info.Name, p.reply, request)
}

func (p *puller) takeMessage(msg *nats.Msg, each func(Stored)) error {
	meta, err := msg.Metadata()
	if err != nil {
		return err
	}
	p.received++
	if meta.Sequence.Consumer != p.received {
		return fmt.Errorf("message %d came in place of %d", meta.Sequence.Consumer, p.received)
	}
	p.left = min(max(p.left, 1)-1, meta.NumPending)
	p.bytes += msg.Size()
	if p.isLarge || p.bytes >= pullBytes { // the server says nothing when a pull is used up exactly
		p.reply, p.isLarge = "", false
	}
	each(Stored{msg.Subject, meta.Sequence.Stream, msg.Data, meta.Timestamp})
	return nil
}

// takeStatus reads why a pull has ended.
func (p *puller) takeStatus(ctx context.Context, msg *nats.Msg) error {
	if msg.Subject != p.reply {
		return nil
	}
	p.reply = ""
	status, description := msg.Header.Get("Status"), msg.Header.Get("Description")
	switch {
	case status == "408":
		return p.checkCount(ctx)
	case status == "409" && strings.Contains(description, "MaxBytes"):
		p.isLarge = p.bytes == 0
		return nil
	}
	return fmt.Errorf("NATS answered %s %s", status, description)
}

// afterSilence tells a slow link from a dead consumer. The answer to a ping comes behind all that is on its way.
func (p *puller) afterSilence(ctx context.Context) error {
	flush, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	if err := p.conn.FlushWithContext(flush); err != nil {
		return err
	}
	if waiting, _, _ := p.sub.Pending(); waiting > 0 {
		return nil
	}
	p.reply = ""
	return p.checkCount(ctx)
}

// checkCount asks for the server's own count, which shows a lost last message, and a dead consumer.
func (p *puller) checkCount(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	now, err := p.consumer.Info(ctx)
	if err != nil {
		return err
	}
	if now.Delivered.Consumer != p.received {
		return errors.New("a message was lost on its way")
	}
	p.left = min(p.left, now.NumPending)
	return nil
}
