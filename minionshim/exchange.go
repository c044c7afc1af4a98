package minionshim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/minionshim/internal/outbox"
)

const (
	// maxExchanges leaves a bridge room for the ones that the shim abandoned.
	maxExchanges = message.MaxExchanges / 2

	// How long a step is repeated at one bridge. A new try starts a transfer again.
	blipPatience     = 3 * time.Second
	busyPatience     = 10 * time.Second
	transferPatience = 50 * time.Second
)

// request is something to ask of a bridge.
type request struct {
	kind    message.Kind
	body    []byte
	once    bool   // it runs something, so it is never sent again unless it surely did not
	outbox  uint64 // lets the bridge drop a repeat
	start   bool
	pinned  bool // no other master would do as well
	receipt bool // it is the return of a job in the journal
}

// exchange is one attempt at a request, bound to one process of one bridge.
type exchange struct {
	message.Exchange
	shim    *shim
	bridge  wire.Bridge
	request request
	large   bool
}

func (s *shim) nextCounter(floor uint64) uint64 {
	for {
		last := s.counter.Load()
		if next := max(last+1, floor, uint64(time.Now().UnixMicro())); s.counter.CompareAndSwap(last, next) {
			return next
		}
	}
}

// exchange puts r to one bridge. After an error, nobody knows whether it ran.
func (s *shim) exchange(ctx context.Context, bridge wire.Bridge, r request) (message.Reply, error) {
	manifest := s.view.current().Value
	if err := manifest.Fresh(time.Now()); err != nil {
		return message.Reply{Status: message.Untaken, Reason: err.Error()}, nil
	}
	head := message.RequestHead{
		Fleet: s.name.Fleet, Minion: s.name.ID, Bridge: bridge.ID, Boot: bridge.Boot,
		Counter: s.nextCounter(0), Kind: r.kind, Hold: r.once, Outbox: r.outbox, Start: r.start, Receipt: r.receipt, Pinned: r.pinned,
	}
	secret, sealed, err := message.SealRequest(head, r.body, manifest.RequestKey, s.identity.Current().Key)
	if err != nil {
		return message.Reply{Status: message.Refused, Reason: err.Error(), TooLarge: errors.Is(err, message.ErrTooLarge)}, nil
	}
	x := exchange{secret, s, bridge, r, len(sealed.Body) > message.PieceSize}
	first, err := x.send(ctx, manifest.Epoch.Fleet, sealed)
	var reply message.Reply
	if err == nil {
		reply, err = x.receive(ctx, first)
	}
	if err != nil || r.once || message.Pieces(reply.Size) > 1 {
		s.workers.Go(x.release)
	}
	if err != nil {
		return reply, fmt.Errorf("bridge %.80q: %w", bridge.ID, err)
	}
	if reply.Status == message.Stale {
		s.nextCounter(reply.Floor)
	}
	return reply, nil
}

// send returns the first piece of the reply.
func (x exchange) send(ctx context.Context, epoch uint32, sealed message.Sealed) (message.Progress, error) {
	pieces := message.Pieces(len(sealed.Body))
	p, err := x.step(ctx, message.Step{Op: message.Send, Epoch: epoch, Head: sealed.Head, Data: message.Piece(sealed.Body, 0)})
	if err == nil && p.State == message.Stored {
		err = eachPiece(ctx, 1, pieces, func(ctx context.Context, i int) error {
			_, err := x.step(ctx, message.Step{Op: message.Send, Index: i, Data: message.Piece(sealed.Body, i)})
			return err
		})
	}
	for err == nil && p.State != message.Data {
		if x.hopeless() {
			return p, errors.New("its master is down or hung")
		}
		asked := time.Now()
		if p, err = x.step(ctx, message.Step{Op: message.Poll}); err == nil && p.State != message.Data {
			retry.Sleep(ctx, time.Until(asked.Add(100*time.Millisecond))) // an honest bridge has waited already
		}
	}
	return p, err
}

// hopeless reports whether to stop waiting for the master and try another. With
// no other, one that seems hung may be merely slow.
func (x exchange) hopeless() bool {
	view := x.shim.view
	now := view.Find(x.bridge.ID)
	_, other := view.Pick()
	patient := x.request.outbox != 0 || x.request.pinned
	return !now.Up && other && !x.request.once && (!patient || view.DownFor(x.bridge.ID) > outbox.BridgeGrace)
}

func (x exchange) receive(ctx context.Context, first message.Progress) (message.Reply, error) {
	reply, err := x.OpenReply(first.Head)
	if err != nil {
		return reply, err
	}
	body := make([]byte, reply.Size)
	copy(body, first.Data)
	err = eachPiece(ctx, 1, message.Pieces(reply.Size), func(ctx context.Context, i int) error {
		p, err := x.step(ctx, message.Step{Op: message.Poll, Index: i})
		copy(message.Piece(body, i), p.Data)
		return err
	})
	if err == nil {
		reply.Body, err = x.OpenReplyBody(body)
	}
	return reply, err
}

// release frees the bridge's memory sooner than its own time limit would.
func (x exchange) release() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_, _ = x.step(ctx, message.Step{Op: message.Done})
}

// step repeats s through any gateway until the bridge has dealt with it.
func (x exchange) step(ctx context.Context, s message.Step) (message.Progress, error) {
	s.Exchange = x.ID
	body := pack.Encode(s)
	backoff := retry.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	for troubled := (time.Time{}); ; {
		asked := time.Now()
		answer, err := x.shim.call(ctx, s.Index > 0, func(id uint64) wire.Frame {
			return wire.Frame{Call: &wire.Call{ID: id, Bridge: x.bridge.ID, Body: body}}
		})
		var p message.Progress
		if err == nil {
			p, err = pack.Decode[message.Progress](answer)
		}
		patience := blipPatience
		switch {
		case err != nil:
		case p.State == message.Gone:
			return p, fmt.Errorf("it dropped the request: %.200s", p.Reason)
		case p.State != message.Busy:
			return p, nil
		default:
			err, patience = fmt.Errorf("it is busy: %.200s", p.Reason), busyPatience
		}
		if troubled = cmp.Or(troubled, asked); x.large || s.Index > 0 {
			patience = transferPatience
		}
		now := x.shim.view.Find(x.bridge.ID)
		if !x.request.once && time.Since(troubled) > patience || now.Boot != x.bridge.Boot || !backoff.Wait(ctx) {
			return p, errors.Join(err, context.Cause(ctx))
		}
	}
}

func eachPiece(ctx context.Context, from, to int, do func(context.Context, int) error) error {
	group, inner := errgroup.WithContext(ctx)
	group.SetLimit(maxBulk)
	for i := from; i < to && inner.Err() == nil; i++ {
		group.Go(func() error { return do(inner, i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return context.Cause(ctx)
}

// way chooses the bridge for each try of a request. route.Route is one.
type way interface {
	Choose(ctx context.Context) (bridge wire.Bridge, pinned bool, err error)
	// Accept reports whether the answer of bridge may be used.
	Accept(bridge wire.Bridge) bool
}

// ask puts r to a bridge, and tries again for as long as that is safe.
func (s *shim) ask(ctx context.Context, way way, r request) (message.Reply, error) {
	backoff := retry.Backoff{Min: 20 * time.Millisecond, Max: 2 * time.Second}
	last := errors.New("no master is ready")
	for {
		bridge, pinned, err := way.Choose(ctx)
		if err != nil {
			return message.Reply{}, fmt.Errorf("%w: %w", last, err)
		}
		r.pinned = pinned
		reply, err := s.exchange(ctx, bridge, r)
		switch {
		case err != nil:
			last = err
		case reply.Status == message.OK, reply.Status == message.Declined:
			if way.Accept(bridge) {
				return reply, nil
			}
			continue
		case reply.Status == message.Untaken, reply.Status == message.Unsure, reply.Status == message.Stale:
			last = fmt.Errorf("bridge %.80q: %s: %.300s", bridge.ID, reply.Status, reply.Reason)
		default:
			return reply, fmt.Errorf("%w: %.300s", errRefused, reply.Reason)
		}
		mayHaveRun := err != nil || reply.Status == message.Unsure
		if r.once && mayHaveRun || ctx.Err() != nil {
			return reply, last
		}
		if reply.Status != message.Stale {
			s.view.shun(bridge.ID)
			s.tally.Note("request is tried again", last)
		}
		if !backoff.Wait(ctx) {
			return reply, last
		}
	}
}

// toAnyBridge is the way of a request that a bridge answers without its master. It starts with the bridge
// that first names, if that is up.
type toAnyBridge struct {
	view  *view
	first string
}

func (w *toAnyBridge) Choose(ctx context.Context) (bridge wire.Bridge, pinned bool, err error) {
	bridge, w.first = w.view.Find(w.first), ""
	if bridge.Up {
		return bridge, false, nil
	}
	err = w.view.changed.Until(ctx, func() (ok bool) {
		bridge, ok = w.view.pick(anyBridge)
		return ok
	})
	return bridge, false, err
}

func (*toAnyBridge) Accept(wire.Bridge) bool { return true }

var errRefused = errors.New("refused")
