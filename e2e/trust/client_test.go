package trust

import (
	"context"
	"sync"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

// client is a shim that does as the test says, one frame at a time.
type client struct {
	*lab.Lab
	*tunnel.Link
	cred     *identity.Credential
	manifest record.Manifest
	bridge   wire.Bridge
}

func connect(ctx context.Context, l *lab.Lab, url string, cred *identity.Credential) (*client, error) {
	link, err := tunnel.Dialer{}.Connect(ctx, url, cred)
	if err != nil {
		return nil, err
	}
	var beating sync.WaitGroup
	ctx, stop := context.WithCancel(ctx)
	l.Cleanup(func() {
		stop()
		link.Close()
		beating.Wait()
	})
	_ = link.Send(wire.Frame{Hello: &wire.Hello{Version: wire.Version}}) // Read has the reason
	beating.Go(func() {
		for retry.Sleep(ctx, wire.Heartbeat) && link.Send(wire.Frame{Ping: &wire.Ping{}}) == nil {
		}
	})
	c := &client{Lab: l, Link: link, cred: cred}
	_, err = c.until(func(f wire.Frame) bool { return f.Welcome != nil })
	return c, err
}

func mustConnect(ctx context.Context, l *lab.Lab, url string, cred *identity.Credential) (c *client) {
	l.Helper()
	l.Until(cred.Name.String()+" is admitted", func() (err error) {
		c, err = connect(ctx, l, url, cred)
		return err
	})
	return c
}

// until reads up to the frame that is wanted, or the gateway's reason to close.
func (c *client) until(wanted func(wire.Frame) bool) (wire.Frame, error) {
	defer time.AfterFunc(lab.Patience, c.Close).Stop()
	for {
		f, err := c.Read()
		switch {
		case err != nil:
			return f, err
		case f.Close != nil:
			return f, f.Close.Err()
		case f.Manifest != nil:
			c.manifest = record.Unverified[record.Manifest](f.Manifest)
		case f.Bridges != nil && len(f.Bridges.Live) > 0:
			c.bridge = f.Bridges.Live[0]
		}
		if wanted(f) {
			return f, nil
		}
	}
}

func (c *client) closed() error {
	_, err := c.until(func(wire.Frame) bool { return false })
	return err
}

func (c *client) step(s message.Step) message.Progress {
	c.Helper()
	c.Check(c.Send(wire.Frame{Call: &wire.Call{Bridge: c.bridge.ID, Body: pack.Encode(s)}}))
	f, err := c.until(func(f wire.Frame) bool { return f.Answer != nil })
	c.Check(err)
	p, err := pack.Decode[message.Progress](f.Answer.Body)
	c.Check(err)
	return p
}

// head returns that of the next request as the minion with id.
func (c *client) head(id string, kind message.Kind) message.RequestHead {
	c.Helper()
	if !c.bridge.Ready {
		_, err := c.until(func(wire.Frame) bool { return c.bridge.Ready })
		c.Check(err)
	}
	return message.RequestHead{
		Fleet:   c.cred.Name.Fleet,
		Minion:  id,
		Bridge:  c.bridge.ID,
		Boot:    c.bridge.Boot,
		Counter: uint64(time.Now().UnixMicro()),
		Kind:    kind,
	}
}

// request signs a small request as the minion with id.
func (c *client) request(id string, kind message.Kind, body []byte) message.Reply {
	c.Helper()
	head := c.head(id, kind)
	x, sealed, err := message.SealRequest(head, body, c.manifest.RequestKey, c.cred.Key)
	c.Check(err)
	return c.exchange(x, sealed, nil)
}

// exchange returns a reply with no Status if the bridge would not even open the request. A signed one has no box.
func (c *client) exchange(x message.Exchange, sealed message.Sealed, box seal.BoxKey) message.Reply {
	c.Helper()
	p := c.step(message.Step{
		Op: message.Send, Exchange: x.ID, Epoch: c.manifest.Epoch.Fleet, Head: sealed.Head, Data: sealed.Body, Box: box,
	})
	for p.State == message.Pending {
		p = c.step(message.Step{Op: message.Poll, Exchange: x.ID})
	}
	if p.State != message.Data {
		return message.Reply{Reason: p.Reason}
	}
	reply, err := x.OpenReply(p.Head)
	c.Check(err)
	reply.Body, err = x.OpenReplyBody(p.Data)
	c.Check(err)
	return reply
}

func (c *client) salt(load salt.Map) message.Reply {
	c.Helper()
	return c.request(c.cred.Name.ID, message.KindSalt, load.Pack())
}

// fields makes a load of keys and texts in turn.
func fields(pairs ...string) (m salt.Map) {
	for ; len(pairs) > 0; pairs = pairs[2:] {
		m = append(m, salt.Field{Key: pairs[0], Value: salt.Str(pairs[1])})
	}
	return m
}
