package bridge

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// pollTime is how long a poll waits for the master. It is well within a
// gateway's CallTimeout.
const pollTime = 3 * time.Second

func gone(why error) *message.Progress {
	return &message.Progress{State: message.Gone, Reason: why.Error()}
}

func busy(why error) *message.Progress {
	return &message.Progress{State: message.Busy, Reason: why.Error()}
}

// respond may fail, and the shim then repeats its step.
func (b *bridge) respond(subject string, p *message.Progress) {
	_ = b.conn.Publish(subject, pack.Encode(p))
}

// takeCall deals with one step of an exchange. The id in the subject is only a
// gateway's word: it picks the key that the request must be signed with.
func (b *bridge) takeCall(m *nats.Msg) {
	if bus.Part(m.Reply, 1) != "answer" { // or a caller could have the bridge publish anywhere
		return
	}
	if !b.health.rosterRead() {
		b.respond(m.Reply, gone(errStarting))
		return
	}
	id := record.Untoken(bus.Part(m.Subject, 4))
	step, err := pack.Decode[message.Step](m.Data)
	key := b.roster.ActiveKey(b.minion(id))
	if err == nil && key == nil {
		err = errors.New("the minion is not on the roster")
	}
	var p *message.Progress
	var full bool
	if err == nil {
		b.exchanges.mu.Lock()
		p, err = b.step(b.exchanges.peer(id, key), step, m.Reply)
		full = b.exchanges.count >= maxExchanges
		b.exchanges.mu.Unlock()
	}
	if err != nil {
		b.note("call refused", fault.WithHint(err, "if this lasts, a gateway or NATS is being tampered with"), "minion", fmt.Sprintf("%.80s", id))
		p = gone(err)
	}
	if p != nil && p.State == message.Busy && full { // a late answer has the gateway hold the others back
		time.AfterFunc(time.Second, func() { b.respond(m.Reply, p) })
	} else if p != nil {
		b.respond(m.Reply, p)
	}
}

// step returns the answer, or nil if that waits for the master. The caller
// holds the exchanges' lock, as for all that follows.
func (b *bridge) step(from *peer, step message.Step, reply string) (*message.Progress, error) {
	x := from.open[step.Exchange]
	if x == nil && step.Op == message.Send && step.Index == 0 {
		var p *message.Progress
		var err error
		if x, p, err = b.open(from, step); x == nil {
			return p, err
		}
	}
	if x == nil || x.dropped {
		return gone(errors.New("it is over, or was never begun")), nil
	}
	x.touched = time.Now()
	switch step.Op {
	case message.Send:
		if err := b.store(x, step); err != nil {
			return nil, err
		}
		if len(x.pieces) > 1 && x.reply == nil || step.Index > 0 {
			return &message.Progress{State: message.Stored}, nil
		}
		return b.poll(x, 0, reply), nil
	case message.Poll:
		return b.poll(x, step.Index, reply), nil
	case message.Done:
		b.exchanges.drop(x)
		return &message.Progress{State: message.Stored}, nil
	}
	return nil, fmt.Errorf("unknown step %.16q", step.Op)
}

// open verifies a request's head and begins its exchange, or answers at once.
func (b *bridge) open(from *peer, step message.Step) (*exchange, *message.Progress, error) {
	keys := b.fleetKeys.Load()
	if keys == nil || step.Epoch > keys.manifest.Value.Epoch.Fleet {
		return nil, busy(errors.New("it does not have the fleet's key yet")), nil
	}
	box, ok := keys.boxes[step.Epoch]
	if !ok {
		return nil, nil, errors.New("the request is sealed to a key that is retired")
	}
	if err := b.exchanges.room(from, 0); err != nil {
		b.note("request pushed back", err, "minion", from.id)
		return nil, busy(err), nil
	}
	secret, head, err := message.OpenRequest(step.Exchange, step.Head, box, from.key)
	if err != nil {
		return nil, nil, fmt.Errorf("the request is %w", err)
	}
	if head.Fleet != b.name.Fleet || head.Minion != from.id || head.Bridge != b.name.ID {
		return nil, nil, errors.New("the request was made for another minion or bridge")
	}
	if head.Boot != b.boot {
		return nil, gone(errors.New("the bridge has restarted")), nil
	}
	if err := b.exchanges.room(from, head.Body.Size); err != nil {
		b.note("request pushed back", err, "minion", from.id)
		return nil, busy(err), nil
	}
	switch floor, seen := from.counters.admit(head.Counter); {
	case seen:
		return nil, gone(errors.New("it has had its answer")), nil
	case floor > 0:
		b.note("old request refused", errors.New("it is a replay, or the minion's clock was set back"), "minion", from.id)
		sealed := secret.SealReply(message.Reply{Status: message.Stale, Floor: floor})
		return nil, &message.Progress{State: message.Data, Head: sealed.Head, Data: sealed.Body}, nil
	}
	x := &exchange{Exchange: secret, from: from, head: head, pieces: make([][]byte, message.Pieces(head.Body.Size))}
	x.missing, x.due = len(x.pieces), dueFor(head.Body.Size)
	x.ctx, x.cancel = context.WithCancel(b.life)
	b.exchanges.add(x)
	return x, nil, nil
}

// store takes a piece, and starts the work with the last.
func (b *bridge) store(x *exchange, step message.Step) error {
	if step.Index < 0 || step.Index >= len(x.pieces) || len(step.Data) != min(message.PieceSize, x.head.Body.Size-step.Index*message.PieceSize) {
		b.exchanges.drop(x)
		return errors.New("a piece does not fit its request")
	}
	if x.missing == 0 || x.pieces[step.Index] != nil {
		return nil
	}
	x.pieces[step.Index] = step.Data
	if x.missing--; x.missing == 0 {
		x.working = true
		b.workers.Go(func() { b.finish(x, x.SealReply(b.serve(x))) })
	}
	return nil
}

func (b *bridge) poll(x *exchange, index int, reply string) *message.Progress {
	if x.reply == nil {
		b.endPoll(x, &message.Progress{State: message.Pending})
		x.poller = reply
		x.pollTimer = time.AfterFunc(pollTime, func() {
			b.exchanges.mu.Lock()
			defer b.exchanges.mu.Unlock()
			if x.poller == reply {
				b.endPoll(x, &message.Progress{State: message.Pending})
			}
		})
		return nil
	}
	p := &message.Progress{State: message.Data, Data: message.Piece(x.reply.Body, index)}
	if index == 0 {
		p.Head = x.reply.Head
	}
	if !x.head.Hold && message.Pieces(len(x.reply.Body)) == 1 {
		b.exchanges.drop(x) // if this is lost, the shim asks anew
	}
	return p
}

func (b *bridge) endPoll(x *exchange, p *message.Progress) {
	if x.poller != "" {
		x.pollTimer.Stop()
		b.respond(x.poller, p)
		x.poller = ""
	}
}

func (b *bridge) finish(x *exchange, reply message.Sealed) {
	b.exchanges.mu.Lock()
	defer b.exchanges.mu.Unlock()
	x.working, x.reply, x.touched, x.due = false, &reply, time.Now(), dueFor(len(reply.Body))
	clear(x.pieces)
	b.exchanges.charge(x, len(reply.Body))
	if x.dropped {
		b.endPoll(x, gone(errors.New("it was given up")))
	} else if x.poller != "" {
		b.endPoll(x, b.poll(x, 0, ""))
	}
	if x.dropped {
		b.exchanges.drop(x)
	}
}
