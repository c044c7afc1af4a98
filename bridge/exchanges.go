package bridge

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/record"

	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

const (
	maxExchanges = 8192
	// Requests and replies of more than one piece are held within these.
	maxHeld     = 6 * message.MaxSize
	maxPeerHeld = message.MaxSize + 32<<20
	// maxIdle is how long an exchange waits for its shim's next step.
	maxIdle = time.Minute
	minRate = 16 << 10 // bytes a second

	keptCounters = 64
	keptLetters  = 128
)

// exchanges is every request that is being received, served or answered.
type exchanges struct {
	mu    sync.Mutex
	peers map[string]*peer // of those that are not revoked
	count int
	held  int
}

// peer is what the bridge remembers of one minion.
type peer struct {
	id       string
	key      seal.PublicKey
	open     map[message.ExchangeID]*exchange
	held     int
	counters window
	taken    []uint64                 // the latest outbox ids that the master took
	posting  map[uint64]chan struct{} // those that it is taking; closed when that ends
}

type exchange struct {
	message.Exchange
	from   *peer
	head   message.RequestHead
	ctx    context.Context // ends when the shim no longer wants the answer
	cancel context.CancelFunc

	pieces  [][]byte
	missing int
	working bool
	dropped bool
	reply   *message.Sealed
	held    int
	touched time.Time
	due     time.Time

	poller    string // the subject that waits for the reply
	pollTimer *time.Timer
}

// peer returns the minion with id. Under a new key it inherits nothing from
// the host that had the old one.
func (e *exchanges) peer(id string, key seal.PublicKey) *peer {
	p := e.peers[id]
	if p == nil {
		p = &peer{id: id, key: key}
		e.peers[id] = p
	}
	if !p.key.Equal(key) {
		p.key, p.counters, p.taken = key, window{}, nil
		for _, x := range p.open {
			e.drop(x)
		}
	}
	return p
}

// dueFor is when a body of size bytes must have passed, so that polling alone
// cannot hold memory.
func dueFor(size int) time.Time {
	return time.Now().Add(maxIdle + time.Duration(size/minRate)*time.Second)
}

func (e *exchanges) size() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.count
}

// room reports why a request of size bytes must wait. A small one passes when
// large ones have used up their share, unless unfetched replies have overrun it.
func (e *exchanges) room(p *peer, size int) error {
	if size <= message.PieceSize {
		size = -message.MaxSize
	}
	switch {
	case len(p.open) >= message.MaxExchanges || p.held+size > maxPeerHeld:
		return errors.New("this minion has too much under way")
	case e.count >= maxExchanges || e.held+size > maxHeld:
		return errors.New("the master is behind")
	}
	return nil
}

func (e *exchanges) add(x *exchange) {
	if x.from.open == nil {
		x.from.open = map[message.ExchangeID]*exchange{}
	}
	x.from.open[x.ID] = x
	e.count++
	e.charge(x, x.head.Body.Size)
}

func (e *exchanges) charge(x *exchange, size int) {
	if size <= message.PieceSize {
		size = 0
	}
	e.held, x.from.held, x.held = e.held+size-x.held, x.from.held+size-x.held, size
}

// drop ends x. It counts against its minion for as long as the master works on it.
func (e *exchanges) drop(x *exchange) {
	x.cancel()
	if x.dropped = true; x.working || x.from.open[x.ID] != x {
		return
	}
	e.charge(x, 0)
	e.count--
	if delete(x.from.open, x.ID); len(x.from.open) == 0 {
		x.from.open = nil
	}
}

func (b *bridge) sweepExchanges() {
	e := &b.exchanges
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, p := range e.peers {
		for _, x := range p.open {
			if !x.dropped && (time.Since(x.touched) > maxIdle || !x.working && time.Now().After(x.due)) {
				b.note("request abandoned", errors.New("its shim stopped asking, or is too slow"), "minion", p.id)
				e.drop(x)
			}
		}
	}
	e.forgetRevoked(func(id string) bool { return b.roster.Member(b.minion(id)).State == record.Revoked })
}

// forgetRevoked drops the minions whose key can never come back. A suspended one keeps its guard against replays.
func (e *exchanges) forgetRevoked(isRevoked func(id string) bool) {
	maps.DeleteFunc(e.peers, func(id string, p *peer) bool { return len(p.open) == 0 && isRevoked(id) })
}

// once runs post unless the master has taken the letter with this id already.
func (e *exchanges) once(ctx context.Context, p *peer, id uint64, post func() message.Reply) message.Reply {
	e.mu.Lock()
	for first := p.posting[id]; first != nil; first = p.posting[id] {
		e.mu.Unlock()
		select {
		case <-first:
		case <-ctx.Done():
			return message.Reply{Status: message.Unsure}
		}
		e.mu.Lock()
	}
	if slices.Contains(p.taken, id) {
		e.mu.Unlock()
		return message.Reply{Status: message.OK}
	}
	done := make(chan struct{})
	defer close(done)
	if p.posting == nil {
		p.posting = map[uint64]chan struct{}{}
	}
	p.posting[id] = done
	e.mu.Unlock()

	reply := post()
	e.mu.Lock()
	defer e.mu.Unlock()
	if delete(p.posting, id); reply.Status == message.OK {
		p.taken = append(p.taken[max(0, len(p.taken)+1-keptLetters):], id)
	}
	return reply
}

// window lets each counter through once, in nearly any order.
type window struct {
	floor  uint64   // nothing at or below this is taken
	recent []uint64 // sorted
}

// admit takes counter unless it was seen, or is too old to tell; then it
// returns one that would be taken.
func (w *window) admit(counter uint64) (next uint64, seen bool) {
	i, seen := slices.BinarySearch(w.recent, counter)
	if seen {
		return 0, true
	}
	if counter <= w.floor {
		return max(slices.Max(append([]uint64{w.floor}, w.recent...))+1, 1), false
	}
	w.recent = slices.Insert(w.recent, i, counter)
	if len(w.recent) > keptCounters {
		w.floor = w.recent[0]
		w.recent = slices.Delete(w.recent, 0, 1)
	}
	return 0, false
}
