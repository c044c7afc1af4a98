package ahead

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/uplink"
)

// fetchTimeout is for how long a minion waits for an answer.
const fetchTimeout = time.Minute

// Reader asks ahead for one connection of the minion's.
type Reader struct {
	shared *Shared

	mu       sync.Mutex
	fetches  map[question]*fetch
	guesser  guesser
	transfer transfer
	look     look
}

// master is where a request goes.
type master struct {
	bridge wire.Bridge
	pinned bool
}

func (m master) isSame(other master) bool {
	return m.bridge.ID == other.bridge.ID && m.bridge.Boot == other.bridge.Boot
}

// fetch is one request for answers that the minion has yet to ask for. The lock of its Reader guards it.
type fetch struct {
	master    master
	asked     time.Time
	life      time.Duration // after which it is dropped, unless the minion waits for it
	version   string        // of a chunk's file before that was asked for, or ""
	isGuess   bool
	isAwaited bool
	answers   map[question]salt.Value // some may be missing
	giveUp    context.CancelFunc
	done      chan struct{}
}

// NewReader returns one that has asked nothing.
func (s *Shared) NewReader() *Reader {
	return &Reader{shared: s, fetches: map[question]*fetch{}, guesser: guesser{shared: s, credit: maxCredit}}
}

// Ask returns the answer to any load. If it has none ready, it calls askNow.
func (r *Reader) Ask(ctx context.Context, way uplink.Way, load salt.Map, askNow func() (message.Reply, error)) (message.Reply, error) {
	q, ok := questionOf(load)
	if !ok {
		return askNow()
	}
	bridge, pinned, err := way.Choose(ctx)
	if err != nil || !bridge.Shortcuts {
		return askNow()
	}
	to, wanted := master{bridge, pinned}, time.Now()
	f := r.claim(q, to)
	isAhead := f != nil && r.isCurrent(ctx, to, q, f)
	if isAhead {
		answer := r.await(ctx, q, f)
		isUsable := answer != nil && way.Accept(bridge)
		if isUsable {
			r.noteAnswer(q, to, answer, wanted)
			return message.Reply{Status: message.OK, Body: answer}, nil
		}
	}
	reply, err := askNow()
	if err == nil && reply.Status == message.OK {
		r.noteAnswer(q, to, reply.Body, wanted)
	}
	return reply, err
}

// claim returns the fetch that may have q's answer. If there is none, it starts one for what is likely to follow.
func (r *Reader) claim(q question, to master) *fetch {
	r.mu.Lock()
	defer r.mu.Unlock()
	isFar := r.shared.isFar()
	if isFar {
		r.guesser.noteQuestion(q)
	}
	// A bridge keeps a transfer to the content that it began with, so the chunks of an earlier one may be older than their version.
	if q.cmd == serveFile && q.offset == 0 {
		r.setLook(look{})
	}
	if f := r.usable(q, to); f != nil {
		f.isAwaited = true
		return f
	}
	if isFar && q.offset == 0 {
		isHeld := func(guess question) bool { return r.usable(guess, to) != nil }
		r.guess(to, r.guesser.guess(q, isHeld))
	}
	return nil
}

// usable returns the fetch that has q's answer or may yet get it, or nil. The caller holds mu.
func (r *Reader) usable(q question, to master) *fetch {
	f := r.fetches[q]
	if f == nil || !f.master.isSame(to) {
		return nil
	}
	canRenew := f.version != "" && f.version == r.look.versionOf(q, to)
	if !canRenew && !r.shared.isFresh(f.asked) {
		return nil
	}
	return f
}

// await returns nil if f brings no answer to q.
func (r *Reader) await(ctx context.Context, q question, f *fetch) salt.Value {
	select {
	case <-f.done:
	case <-ctx.Done():
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	answer := f.answers[q]
	if answer != nil && f.isGuess {
		r.guesser.noteUse()
	}
	if q.cmd == serveFile { // nobody reads a chunk twice
		delete(f.answers, q)
		delete(r.fetches, q)
	}
	return answer
}

// noteAnswer asks for the chunks that follow an answer.
func (r *Reader) noteAnswer(q question, to master, answer salt.Value, wanted time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if q.cmd == fileList && r.shared.isFar() {
		r.guesser.noteListing(q.env, answer)
	}
	if q.cmd != serveFile {
		return
	}
	data, _ := answer.Get("data").Bytes()
	if !isWhole(len(data)) {
		return
	}
	r.transfer.note(q, wanted)
	if r.transfer.isSlow() {
		r.lookAhead(to, q)
	}
	for range r.transfer.advance(r.shared.isFar(), r.look.versionOf(q, to) != "") {
		q.offset += int64(len(data))
		if r.usable(q, to) == nil {
			r.readChunk(to, q)
		}
	}
}

// readChunk makes the very request that the minion will. The caller holds mu.
func (r *Reader) readChunk(to master, q question) {
	request := uplink.Request{Kind: message.KindSalt, Body: q.load()}
	f := &fetch{master: to, life: maxAge, version: r.look.versionOf(q, to)}
	if f.version != "" {
		f.life = renewableFor
	}
	r.start(f, request, []question{q}, func(reply []byte) {
		f.answers[q] = reply
		data, _ := salt.Value(reply).Get("data").Bytes()
		if isLast := len(data)%chunkUnit != 0; isLast { // the minion goes on until it gets an empty one
			end := q
			end.offset += int64(len(data))
			r.readChunk(to, end)
		}
	})
}

// guess asks many small questions in one request. The caller holds mu.
func (r *Reader) guess(to master, guesses []question) {
	if len(guesses) == 0 {
		return
	}
	var loads [][]byte
	for _, q := range guesses {
		loads = append(loads, q.load())
	}
	deposit := (len(guesses) + 1) / 2 // also what brings no answer costs the master
	r.guesser.charge(deposit)
	request := uplink.Request{Kind: message.KindFiles, Body: pack.Encode(loads)}
	f := &fetch{master: to, life: maxAge, isGuess: true}
	r.start(f, request, guesses, func(reply []byte) {
		answers, _ := pack.Decode[[]message.FileAnswer](reply) // without them the minion asks for itself
		for _, a := range answers {
			load, _ := salt.ParseMap(a.Load)
			if q, ok := questionOf(load); ok {
				f.answers[q], r.fetches[q] = a.Answer, f
			}
		}
		r.guesser.charge(max(0, len(answers)-deposit))
	})
}

// start sends request for f, unless the shim has too many under way. It calls take with the reply. Both hold mu.
func (r *Reader) start(f *fetch, request uplink.Request, questions []question, take func(reply []byte)) {
	select {
	case r.shared.fetches <- struct{}{}:
	default:
		return
	}
	f.asked, f.answers, f.done = time.Now(), map[question]salt.Value{}, make(chan struct{})
	for _, q := range questions {
		r.fetches[q] = f
	}
	request.Pinned = f.master.pinned
	ctx, cancel := context.WithTimeout(r.shared.tasks.Context(), fetchTimeout)
	f.giveUp = cancel
	r.shared.tasks.Go(func(context.Context) {
		defer cancel()
		tooOld := time.AfterFunc(f.life, func() { r.unlessAwaited(f, cancel) })
		defer tooOld.Stop()
		reply, err := r.shared.client.Exchange(ctx, f.master.bridge, request)
		<-r.shared.fetches

		r.mu.Lock()
		defer r.mu.Unlock()
		if err == nil && reply.Status == message.OK {
			take(reply.Body)
		}
		maps.DeleteFunc(r.fetches, func(q question, of *fetch) bool { return of == f && f.answers[q] == nil })
		close(f.done)
		// Never zero, for the reason in retry.Sleep.
		lifeLeft := max(time.Until(f.asked.Add(f.life)), time.Nanosecond)
		time.AfterFunc(lifeLeft, func() { r.forget(f) })
	})
}

func (r *Reader) unlessAwaited(f *fetch, do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !f.isAwaited {
		do()
	}
}

// forget frees what is too old to be used.
func (r *Reader) forget(f *fetch) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.fetches, func(_ question, of *fetch) bool { return of == f })
}
