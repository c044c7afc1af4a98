package bridge

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/saltgate/saltgate/bridge/internal/guard"
	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/salt"
)

const (
	// maxOwnRequest bounds the requests that the bridge answers alone, and for
	// which it takes no turn.
	maxOwnRequest = 8 << 20
	// These bound a return, and a question to the file server, that may share a call.
	maxShared   = 64 << 10
	maxQuestion = 2 << 10
)

func failed(status message.Status, why error) message.Reply {
	reason := why.Error()
	if hint := fault.Hint(why); hint != "" {
		reason += "; " + hint
	}
	return message.Reply{Status: status, Reason: reason}
}

func (b *bridge) serve(x *exchange) message.Reply {
	var reply message.Reply
	switch {
	case x.head.Kind != message.KindSalt:
		reply = b.serveAlone(x)
	case x.head.Outbox != 0:
		reply = b.exchanges.once(x.ctx, x.from, x.head.Outbox, func() message.Reply { return b.serveSalt(x, master.Reports) })
	default:
		reply = b.serveSalt(x, master.Queries)
	}
	b.meters.requests(reply.Status)
	switch why := errors.New(reply.Reason); {
	case reply.Status == message.Refused:
		b.note("request refused", why, "minion", x.from.id)
	case reply.Status != message.OK && x.ctx.Err() == nil:
		b.note("request failed", why, "minion", x.from.id)
	}
	return reply
}

func (x *exchange) body(limit int) ([]byte, error) {
	return x.OpenBody(x.head, bytes.Join(x.pieces, nil), limit)
}

func (b *bridge) turnFor(ctx context.Context, x *exchange, c master.Class) (release func(), err error) {
	if x.head.Start {
		return b.starts.turn(ctx, b.turns)
	}
	return b.turns.Turn(ctx, c, x.from.id)
}

// serveSalt takes a minion's request to the master, and returns the answer.
func (b *bridge) serveSalt(x *exchange, c master.Class) message.Reply {
	b.note("key file not kept", b.keys.HeardFrom(x.from.id))
	// Those that still wait when the master fails go elsewhere at once.
	wait, stop := context.WithCancelCause(x.ctx)
	defer stop(nil)
	defer context.AfterFunc(b.health.whileUp(), func() { stop(errors.New("the master is down")) })()
	if reply, ok := b.share(wait, x, c); ok {
		return reply
	}
	// A large request is not opened before its turn, which bounds the memory.
	release, err := b.turnFor(wait, x, c)
	if err != nil {
		return failed(message.Untaken, err)
	}
	load, refusal := b.vet(x, c)
	if refusal != nil {
		release()
		return *refusal
	}
	// Once begun it runs to its end, so that the turns show the master's true load.
	id := load.Get("id").Text()
	v, err := b.putToMaster(wait, id, load)
	release()
	switch cmd := load.Get("cmd").Text(); {
	case cmd == "_return":
		return b.replyToReturn(x, load, returnError(v, err))
	case cmd == "_pillar" && err == nil:
		b.pillarServed(wait, id, load, v)
	}
	return replyOf(v, err, c)
}

// share serves a request that can go to the master with others.
func (b *bridge) share(ctx context.Context, x *exchange, c master.Class) (message.Reply, bool) {
	if x.head.Body.Size > maxShared {
		return message.Reply{}, false
	}
	body, _ := x.body(maxShared) // vet says what is wrong, in its turn
	load, _ := salt.ParseMap(body)
	cmd := load.Get("cmd").Text()
	if cmd == "_mine_get" { // before it takes a turn, which the changes need too
		b.seeder.CatchUp(ctx)
	}
	batched := cmd == "_return" && c == master.Reports
	shared := slices.Contains(fileCommands, cmd) && c == master.Queries && len(body) <= maxQuestion && b.sharesFiles(x.from.id)
	if !batched && !shared {
		return message.Reply{}, false
	}
	load, refusal := b.check(x, load, c)
	id := load.Get("id").Text()
	switch {
	case refusal != nil:
		return *refusal, true
	case cmd == "_serve_file":
		return b.serveFile(ctx, id, load), true
	case shared:
		v, err := b.shareCall(ctx, id, load)
		return replyOf(v, err, c), true
	}
	err := b.batchReturn(ctx, id, load)
	if errors.Is(err, errAlone) {
		return message.Reply{}, false
	}
	return b.replyToReturn(x, load, err), true
}

// vet returns the load as it may go to the master, or the answer in its place.
func (b *bridge) vet(x *exchange, c master.Class) (salt.Map, *message.Reply) {
	body, err := x.body(message.MaxSize)
	if errors.Is(err, message.ErrTooLarge) {
		return nil, new(failed(message.Refused, err))
	}
	if err != nil {
		return nil, new(failed(message.Untaken, err))
	}
	load, err := salt.ParseMap(body)
	if err != nil {
		return nil, new(failed(message.Refused, err))
	}
	return b.check(x, load, c)
}

// needsAllData lists the commands whose answers may depend on other minions' grains and mine.
var needsAllData = []string{"_pillar", "_mine_get", "minion_runner"}

// check returns the load with the id that it goes under, or the answer in its place.
func (b *bridge) check(x *exchange, load salt.Map, c master.Class) (salt.Map, *message.Reply) {
	id, err := b.actingID(x.from.id, load.Get("id").Text())
	if err == nil {
		mandate := b.roster.Member(b.minion(id)).Mandate
		load, err = guard.Check(id, mandate, load, func(why error) { b.note("event dropped", why, "minion", id) })
	}
	if errors.Is(err, guard.ErrUnlisted) && c == master.Queries {
		b.note("request refused", err, "minion", id)
		return nil, &message.Reply{Status: message.OK, Body: salt.Map{}.Pack()} // as a master answers it
	}
	if err != nil {
		return nil, new(failed(message.Refused, err))
	}
	// A bridge that takes no new work still serves its own master's jobs, and finishes what that has begun.
	state, cmd := b.health.state(), load.Get("cmd").Text()
	isNewWork := c == master.Queries && !x.head.Pinned && cmd != "_file_recv" && cmd != "pub_ret"
	switch {
	case !state.up, state.why != nil && isNewWork:
		return nil, new(failed(message.Untaken, state.why))
	case slices.Contains(needsAllData, cmd) && !b.seeder.IsWhole():
		return nil, new(failed(message.Untaken, errSeeding))
	}
	return load, nil
}

var (
	errRaised   = errors.New("it raised an exception; see its log")
	errUnsigned = errors.New("it wants another signature; see its log")
)

// returnError reads a master's answer to a return.
func returnError(v salt.Value, err error) error {
	if text, isText := v.Bytes(); isText && len(text) == 0 {
		return errRaised
	}
	if taken, isBool := v.Bool(); isBool && !taken {
		return errUnsigned
	}
	return err
}

func (b *bridge) replyToReturn(x *exchange, load salt.Map, err error) message.Reply {
	if errors.Is(err, errUnsigned) {
		b.master.Reread() // it may have begun to want signatures
	}
	if errors.Is(err, errRaised) || errors.Is(err, errUnsigned) {
		return failed(message.Declined, err)
	}
	reply := replyOf(salt.Nil(), err, master.Reports)
	if reply.Status == message.OK {
		b.meters.returns.Add(1)
		b.Log.Debug("return taken", "jid", load.Get("jid").Text(), "minion", x.from.id)
		reply.Receipted = x.head.Receipt && b.receiptFor(x.ctx, load.Get("id").Text(), load)
	}
	return reply
}

func replyOf(v salt.Value, err error, c master.Class) message.Reply {
	if master.IsUntaken(err) {
		return failed(message.Untaken, err)
	}
	if errors.Is(err, message.ErrTooLarge) {
		refusal := failed(message.Refused, err)
		refusal.TooLarge = true
		return refusal
	}
	if said, ok := errors.AsType[*salt.ClearReply](err); ok {
		return message.Reply{Status: message.Declined, Reason: said.Error(), Body: said.Value}
	}
	// An answer under a key that changed meanwhile still shows a return taken.
	if err != nil && (c != master.Reports || !errors.Is(err, salt.ErrWrongKey)) {
		return failed(message.Unsure, err)
	}
	return message.Reply{Status: message.OK, Body: v}
}

func (b *bridge) serveAlone(x *exchange) message.Reply {
	body, err := x.body(maxOwnRequest)
	if errors.Is(err, message.ErrTooLarge) && x.head.Kind == message.KindFacts {
		select { // one at a time, which bounds the memory
		case b.largeFacts <- struct{}{}:
			defer func() { <-b.largeFacts }()
		case <-x.ctx.Done():
			return failed(message.Untaken, context.Cause(x.ctx))
		}
		body, err = x.body(message.MaxFacts + maxOwnRequest)
	}
	if errors.Is(err, message.ErrTooLarge) {
		return failed(message.Refused, errors.New("it is too large for its kind"))
	}
	keys := b.fleetKeys.Load()
	if err == nil && keys == nil {
		err = errNoKeys
	}
	if err != nil {
		return failed(message.Untaken, err)
	}
	var answer []byte
	switch x.head.Kind {
	case message.KindJobKey:
		answer, err = jobKey(keys, body)
	case message.KindReceipts:
		err = b.takeReceipts(x.ctx, x.from.id, body)
	case message.KindFacts:
		err = b.storeFacts(x.ctx, x.from.id, body)
	default:
		err = fault.New("upgrade the bridge", "requests of kind %.32q are unknown to this release", x.head.Kind)
	}
	if master.IsUntaken(err) {
		return failed(message.Untaken, err)
	}
	if err != nil {
		return failed(message.Refused, err)
	}
	return message.Reply{Status: message.OK, Body: answer}
}

// jobKey never gives out a key ahead of its time: its asker may be revoked by then.
func jobKey(keys *fleetKeys, body []byte) ([]byte, error) {
	epoch, err := pack.Decode[record.Epoch](body)
	if err != nil {
		return nil, err
	}
	if now := keys.manifest.Value.Epoch; epoch.Fleet > now.Fleet || epoch.Job > now.Job {
		return nil, master.Untaken(errors.New("that job key is not in use yet"))
	}
	key, ok := keys.ring.JobKey(epoch)
	if !ok {
		return nil, errors.New("that job key is retired")
	}
	return key[:], nil
}
