package bus

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// pullBytes bounds what one reader has under way, so that it does not block a slow link for others.
	pullBytes = 256 << 10
	pullWait  = 2 * time.Second
)

// puller takes one consumer's messages, with one pull under way at a time.
type puller struct {
	conn     *Conn
	consumer jetstream.Consumer
	inbox    string
	sub      *nats.Subscription

	lastSeq  uint64 // in the stream, of the last message
	received uint64 // from this consumer
	left     uint64 // of those that were stored at the start
	pulls    int
	reply    string // of the pull that is under way, or ""
	bytes    int    // that it has brought
	isLarge  bool   // the next message is above pullBytes, and comes alone
}

// open starts on consumer, in place of the one before it.
func (p *puller) open(consumer jetstream.Consumer) (err error) {
	p.close()
	*p = puller{conn: p.conn, consumer: consumer, inbox: p.conn.NewInbox(), lastSeq: p.lastSeq, left: consumer.CachedInfo().NumPending}
	p.sub, err = p.conn.SubscribeSync(p.inbox + ".*")
	return err
}

func (p *puller) close() {
	if p.sub != nil {
		_ = p.sub.Unsubscribe() // it ends with the connection at the latest
	}
	if p.consumer != nil {
		p.conn.discard(p.consumer)
	}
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
	p.lastSeq = meta.Sequence.Stream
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
	now, err := p.info(ctx)
	if err != nil {
		return err
	}
	if now.Delivered.Consumer != p.received {
		return errors.New("a message was lost on its way")
	}
	p.left = min(p.left, now.NumPending)
	return nil
}

// checkAlive goes by more than the name, which another bridge may have taken since.
func (p *puller) checkAlive(ctx context.Context) error {
	created := p.consumer.CachedInfo().Created
	now, err := p.info(ctx)
	if err == nil && !now.Created.Equal(created) {
		return jetstream.ErrConsumerNotFound
	}
	return err
}

func (p *puller) info(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return p.consumer.Info(ctx)
}
