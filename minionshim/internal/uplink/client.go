package uplink

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/minionshim/internal/outbox"
)

// ErrRefused means that no bridge would take a request.
var ErrRefused = errors.New("refused")

// Client puts sealed requests to the fleet's bridges. It is safe for concurrent use.
type Client struct {
	uplink   *Uplink
	counter  atomic.Uint64 // of the last request
	sessions sessions

	reachedBridge, reachedMaster atomic.Bool
}

// NewClient returns a client that calls through u.
func NewClient(u *Uplink) *Client { return &Client{uplink: u} }

// RoundTrip is how far away the nearest bridge is, or zero if that is not known.
func (c *Client) RoundTrip() time.Duration {
	link := c.uplink.View.Link()
	if link == nil {
		return 0
	}
	return link.RoundTrip()
}

// HasReachedBridge reports whether any has answered. A gateway cannot feign that.
func (c *Client) HasReachedBridge() bool { return c.reachedBridge.Load() }

// HasReachedMaster reports whether any has taken a request of the minion's.
func (c *Client) HasReachedMaster() bool { return c.reachedMaster.Load() }

// Request is something to ask of a bridge.
type Request struct {
	Kind    message.Kind
	Body    []byte
	Once    bool   // it runs something, so it is never sent again unless it surely did not
	Outbox  uint64 // lets the bridge drop a repeat
	Start   bool
	Pinned  bool // no other master would do as well
	Receipt bool // it is the return of a job in the journal
}

func (c *Client) nextCounter(floor uint64) uint64 {
	for {
		last := c.counter.Load()
		now := max(0, c.uplink.View.Clock.Now().UnixMicro())
		next := max(last+1, floor, uint64(now))
		swapped := c.counter.CompareAndSwap(last, next)
		if swapped {
			return next
		}
	}
}

// Exchange puts r to one bridge. After an error, nobody knows whether it ran.
func (c *Client) Exchange(ctx context.Context, bridge wire.Bridge, r Request) (message.Reply, error) {
	manifest, err := c.uplink.View.freshManifest()
	if err != nil && r.Kind != message.KindTime { // which holds no secret, and whose answer the Timekeeper checks
		return message.Reply{Status: message.Untaken, Reason: err.Error()}, nil
	}
	self := c.uplink.Identity.Current()
	head := message.RequestHead{
		Fleet: self.Name.Fleet, Minion: self.Name.ID, Bridge: bridge.ID, Boot: bridge.Boot,
		Counter: c.nextCounter(0), Kind: r.Kind, Hold: r.Once, Outbox: r.Outbox, Start: r.Start, Receipt: r.Receipt, Pinned: r.Pinned,
	}
	scope := sessionScope{bridge.ID, bridge.Boot, manifest.Epoch.Fleet, string(self.Chain[0].RawSubjectPublicKeyInfo)}
	session, inSession := c.sessions.find(scope)
	var secret message.Exchange
	var sealed message.Sealed
	var offered offer
	opening := message.Step{Epoch: scope.epoch}
	if inSession {
		opening.Box = session.Box()
		secret, sealed, err = session.SealRequest(head, r.Body)
	} else {
		offered = newOffer()
		head.Box = offered.box.Public()
		secret, sealed, err = message.SealRequest(head, r.Body, manifest.RequestKey, self.Key)
	}
	if err != nil {
		return message.Reply{Status: message.Refused, Reason: err.Error(), TooLarge: errors.Is(err, message.ErrTooLarge)}, nil
	}
	x := exchange{Exchange: secret, client: c, bridge: bridge, request: r, large: len(sealed.Body) > message.PieceSize}
	first, err := x.send(ctx, opening, sealed)
	var reply message.Reply
	if err == nil {
		reply, err = x.receive(ctx, first)
	}
	if err != nil || r.Once || message.Pieces(reply.Size) > 1 {
		c.uplink.Tasks.Go(x.release)
	}
	if errors.Is(err, errDropped) { // the session may be why, and a signed request always gets a new one
		c.sessions.forget(bridge.ID)
	}
	if err != nil {
		return reply, fmt.Errorf("bridge %.80q: %w", bridge.ID, err)
	}
	if !inSession {
		c.sessions.take(scope, offered, reply.Session)
	}
	c.reachedBridge.Store(true)
	if reply.Status == message.OK && r.Kind == message.KindSalt {
		c.reachedMaster.Store(true)
	}
	if reply.Floor > 0 {
		c.nextCounter(reply.Floor)
	}
	return reply, nil
}

// Way chooses the bridge for each try of a request. route.Route is one.
type Way interface {
	Choose(ctx context.Context) (bridge wire.Bridge, pinned bool, err error)
	// Accept reports whether the answer of bridge may be used.
	Accept(bridge wire.Bridge) bool
}

// Ask puts r to a bridge, and tries again for as long as that is safe.
func (c *Client) Ask(ctx context.Context, way Way, r Request) (message.Reply, error) {
	backoff := retry.Backoff{Min: 20 * time.Millisecond, Max: 2 * time.Second}
	last := errors.New("no master is ready")
	for {
		bridge, pinned, err := way.Choose(ctx)
		if err != nil {
			return message.Reply{}, fmt.Errorf("%w: %w", last, err)
		}
		r.Pinned = pinned
		reply, err := c.Exchange(ctx, bridge, r)
		switch {
		case err != nil:
			last = err
		case reply.Status == message.OK, reply.Status == message.Declined:
			accepted := way.Accept(bridge)
			if accepted {
				return reply, nil
			}
			continue
		case reply.Status == message.Untaken, reply.Status == message.Unsure, reply.Status == message.Stale:
			last = fmt.Errorf("bridge %.80q: %s: %.300s", bridge.ID, reply.Status, reply.Reason)
		default:
			return reply, fmt.Errorf("%w: %.300s", ErrRefused, reply.Reason)
		}
		mayHaveRun := err != nil || reply.Status != message.Untaken // a stale one may be a replay of one that ran
		if r.Once && mayHaveRun || ctx.Err() != nil {
			return reply, last
		}
		if reply.Status != message.Stale {
			c.uplink.View.avoid(bridge.ID)
			c.uplink.Tally.Note("request is tried again", last)
		}
		backoff.Wait(ctx)
		if ctx.Err() != nil {
			return reply, last
		}
	}
}

// toAnyBridge is the way of a request that a bridge answers without its master. It starts with the bridge
// that first names, if that is up.
type toAnyBridge struct {
	view  *View
	first string
}

func (w *toAnyBridge) Choose(ctx context.Context) (bridge wire.Bridge, pinned bool, err error) {
	bridge, w.first = w.view.Find(w.first), ""
	if bridge.Up {
		return bridge, false, nil
	}
	err = w.view.Await(ctx, func() (ok bool) {
		bridge, ok = w.view.pick(anyBridge)
		return ok
	})
	return bridge, false, err
}

func (*toAnyBridge) Accept(wire.Bridge) bool { return true }

// ChooseForOutbox waits for a bridge to send an entry to. It prefers the one with id, and if the entry is pinned it waits
// up to outbox.BridgeGrace for that. With moveOn, any other that is ready comes first.
func (c *Client) ChooseForOutbox(ctx context.Context, id string, pinned, moveOn bool) (wire.Bridge, error) {
	if moveOn {
		c.uplink.View.avoid(id)
	}
	for ctx.Err() == nil {
		changed := c.uplink.View.Changed()
		bridge := c.uplink.View.Find(id)
		other, ok := c.uplink.View.Pick()
		switch {
		case ok && moveOn:
			return other, nil
		case bridge.Ready || bridge.Up && pinned:
			return bridge, nil
		case ok && (!pinned || id == "" || c.uplink.View.DownFor(id) > outbox.BridgeGrace):
			return other, nil
		}
		wake.Within(ctx, changed, time.Second)
	}
	return wire.Bridge{}, ctx.Err()
}

// Fetch returns the body of a job that was too large to come with its head.
func (c *Client) Fetch(ctx context.Context, head message.JobHead) ([]byte, error) {
	body := make([]byte, head.Body.Size)
	err := c.eachPiece(ctx, inbound, 0, message.Pieces(len(body)), func(ctx context.Context, i int) error {
		frame := func(id uint64) wire.Frame { return wire.Frame{Fetch: &wire.Fetch{ID: id, Job: head.ID[:], Index: i}} }
		return retry.Backoff{Min: 100 * time.Millisecond, Max: 2 * time.Second}.Do(ctx, func() error {
			piece, err := c.uplink.call(ctx, inbound, frame)
			copy(message.Piece(body, i), piece)
			return err
		})
	})
	return body, err
}

// AskBridge makes a request that a bridge answers without its master. It starts with first, if that is up.
func (c *Client) AskBridge(ctx context.Context, first string, kind message.Kind, body []byte) ([]byte, error) {
	reply, err := c.Ask(ctx, &toAnyBridge{view: c.uplink.View, first: first}, Request{Kind: kind, Body: body})
	return reply.Body, err
}

// StoreReceipts keeps trying until the ledger has them, a bridge refuses them, or ctx ends.
func (c *Client) StoreReceipts(ctx context.Context, receipts []message.Receipt) error {
	_, err := c.AskBridge(ctx, "", message.KindReceipts, pack.Encode(receipts))
	return err
}
