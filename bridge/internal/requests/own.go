package requests

import (
	"context"
	"errors"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/exchange"
	"github.com/saltgate/saltgate/bridge/internal/fleet"
	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// maxOwnRequest bounds the requests that the bridge answers without its master, for which it takes no turn.
const maxOwnRequest = 8 << 20

// serveOwn answers a request that is the shim's, and not Salt's.
func (h *Handler) serveOwn(ctx context.Context, r *exchange.Request) message.Reply {
	body, err := r.Body(maxOwnRequest)
	if errors.Is(err, message.ErrTooLarge) && r.Head.Kind == message.KindFacts {
		select { // one at a time, which bounds the memory
		case h.largeFacts <- struct{}{}:
			defer func() { <-h.largeFacts }()
		case <-ctx.Done():
			return failed(message.Untaken, context.Cause(ctx))
		}
		body, err = r.Body(message.MaxFacts + maxOwnRequest)
	}
	if errors.Is(err, message.ErrTooLarge) {
		return failed(message.Refused, errors.New("it is too large for its kind"))
	}
	if err != nil {
		return failed(message.Untaken, err)
	}
	answer, err := h.answerOwn(ctx, r, body)
	if master.IsUntaken(err) {
		return failed(message.Untaken, err)
	}
	if err != nil {
		return failed(message.Refused, err)
	}
	return message.Reply{Status: message.OK, Body: answer}
}

func (h *Handler) answerOwn(ctx context.Context, r *exchange.Request, body []byte) ([]byte, error) {
	keys := h.Keyring.Current()
	if keys == nil {
		return nil, master.Untaken(fleet.ErrNoKeys)
	}
	switch r.Head.Kind {
	case message.KindJobKey:
		return jobKey(keys, body)
	case message.KindReceipts:
		return nil, h.Receipts.StoreFromShim(ctx, r.Minion, body)
	case message.KindTime:
		return pack.Encode(time.Now()), nil
	case message.KindTaken:
		wasGiven, err := h.Ledger.WasGiven(ctx, r.Minion, string(body))
		return pack.Encode(wasGiven), err
	case message.KindFacts:
		return nil, h.storeFacts(ctx, r.Minion, body)
	}
	return nil, fault.New("upgrade the bridge", "requests of kind %.32q are unknown to this release", r.Head.Kind)
}

// jobKey never gives out a key ahead of its time: its asker may be revoked by then.
func jobKey(keys *fleet.Keys, body []byte) ([]byte, error) {
	epoch, err := pack.Decode[record.Epoch](body)
	if err != nil {
		return nil, err
	}
	now := keys.Manifest.Value.Epoch
	if epoch.Fleet > now.Fleet || epoch.Job > now.Job {
		return nil, master.Untaken(errors.New("that job key is not in use yet"))
	}
	key, ok := keys.Ring.JobKey(epoch)
	if !ok {
		return nil, errors.New("that job key is retired")
	}
	return key[:], nil
}

// storeFacts shares a minion's facts with all masters, this one included.
func (h *Handler) storeFacts(ctx context.Context, from string, signed message.SignedFacts) error {
	id, err := h.Roster.ActingID(from, signed.Minion().ID)
	if err != nil {
		return err
	}
	facts, err := h.Data.Store(ctx, id, signed)
	if err == nil && facts.Topic == message.Mine && h.Health.IsUp() {
		h.Seeder.AwaitMine(ctx, id, facts.Version)
	}
	return err
}
