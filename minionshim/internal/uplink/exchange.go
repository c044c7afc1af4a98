package uplink

import (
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
	// How long a step is repeated at one bridge. A new try starts a transfer again.
	blipPatience     = 3 * time.Second
	busyPatience     = 10 * time.Second
	transferPatience = 50 * time.Second
)

var errDropped = errors.New("it dropped the request")

// exchange is one attempt at a request, bound to one process of one bridge.
type exchange struct {
	message.Exchange
	client  *Client
	bridge  wire.Bridge
	request Request
	large   bool
}

// shouldGiveUp reports whether to stop waiting for the master and try another. With
// no other, one that seems hung may be merely slow.
func (x exchange) shouldGiveUp() bool {
	view := x.client.uplink.View
	now := view.Find(x.bridge.ID)
	_, other := view.Pick()
	patient := x.request.Outbox != 0 || x.request.Pinned
	return !now.Up && other && !x.request.Once && (!patient || view.DownFor(x.bridge.ID) > outbox.BridgeGrace)
}

func (x exchange) receive(ctx context.Context, first message.Progress) (message.Reply, error) {
	reply, err := x.OpenReply(first.Head)
	if err != nil {
		return reply, err
	}
	body := make([]byte, reply.Size)
	copy(body, first.Data)
	err = x.client.eachPiece(ctx, inbound, 1, message.Pieces(reply.Size), func(ctx context.Context, i int) error {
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
func (x exchange) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_, _ = x.step(ctx, message.Step{Op: message.Done})
}

// eachPiece has no more under way than the window holds, so that another transfer waits behind only so many.
func (c *Client) eachPiece(ctx context.Context, load cargo, from, to int, do func(context.Context, int) error) error {
	if from >= to { // as for nearly all messages
		return nil
	}
	group, inner := errgroup.WithContext(ctx)
	ended := make(chan struct{}, maxBulk)
	open := 0
	for i := from; i < to && inner.Err() == nil; i++ {
		for ; open >= c.windowSize(load); open-- {
			<-ended
		}
		open++
		group.Go(func() error {
			defer func() { ended <- struct{}{} }()
			return do(inner, i)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return context.Cause(ctx)
}

func (c *Client) windowSize(load cargo) int {
	link := c.uplink.View.Link()
	if link == nil {
		return minWindow
	}
	return link.windowFor(load).width()
}

// send completes the first step, and returns the first piece of the reply.
func (x exchange) send(ctx context.Context, first message.Step, sealed message.Sealed) (message.Progress, error) {
	first.Op, first.Head, first.Data = message.Send, sealed.Head, message.Piece(sealed.Body, 0)
	progress, err := x.step(ctx, first)
	if err == nil && progress.State == message.Stored {
		err = x.client.eachPiece(ctx, outbound, 1, message.Pieces(len(sealed.Body)), func(ctx context.Context, i int) error {
			_, err := x.step(ctx, message.Step{Op: message.Send, Index: i, Data: message.Piece(sealed.Body, i)})
			return err
		})
	}
	for err == nil && progress.State != message.Data {
		if x.shouldGiveUp() {
			return progress, errors.New("its master is down or hung")
		}
		asked := time.Now()
		progress, err = x.step(ctx, message.Step{Op: message.Poll})
		if err == nil && progress.State != message.Data {
			retry.Sleep(ctx, time.Until(asked.Add(100*time.Millisecond))) // an honest bridge has waited already
		}
	}
	return progress, err
}

// step repeats a step through any gateway until the bridge has dealt with it.
func (x exchange) step(ctx context.Context, step message.Step) (message.Progress, error) {
	step.Exchange = x.ID
	body := step.Encode()
	backoff := retry.Backoff{Min: 50 * time.Millisecond, Max: time.Second}
	began := time.Now()
	for {
		progress, err := x.call(ctx, cargoOf(step), body)
		patience := blipPatience
		switch {
		case err != nil:
		case progress.State == message.Gone:
			return progress, fmt.Errorf("%w: %.200s", errDropped, progress.Reason)
		case progress.State == message.Busy:
			err = fmt.Errorf("it is busy: %.200s", progress.Reason)
			patience = busyPatience
		default:
			return progress, nil
		}
		if x.large || step.Index > 0 {
			patience = transferPatience
		}
		isOverdue := !x.request.Once && time.Since(began) > patience
		hasRestarted := x.client.uplink.View.Find(x.bridge.ID).Boot != x.bridge.Boot
		if isOverdue || hasRestarted {
			return progress, errors.Join(err, context.Cause(ctx))
		}
		backoff.Wait(ctx)
		if ctx.Err() != nil {
			return progress, errors.Join(err, context.Cause(ctx))
		}
	}
}

func cargoOf(step message.Step) cargo {
	switch {
	case step.Index == 0:
		return light
	case step.Op == message.Send:
		return outbound
	}
	return inbound
}

func (x exchange) call(ctx context.Context, load cargo, body []byte) (message.Progress, error) {
	answer, err := x.client.uplink.call(ctx, load, func(id uint64) wire.Frame {
		return wire.Frame{Call: &wire.Call{ID: id, Bridge: x.bridge.ID, Body: body}}
	})
	if err != nil {
		return message.Progress{}, err
	}
	return pack.Decode[message.Progress](answer)
}
