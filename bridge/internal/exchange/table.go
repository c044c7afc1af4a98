package exchange

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

// MaxOpen bounds the exchanges of one bridge.
const MaxOpen = 8192

const (
	// Requests and replies of more than one piece are held within these.
	maxHeld     = 6 * message.MaxSize
	maxPeerHeld = message.MaxSize + 32<<20
	// maxIdle is how long an exchange waits for its shim's next step.
	maxIdle = time.Minute
	minRate = 16 << 10 // bytes a second

	keptOutboxIDs = 128
)

// table is every request that is being received, served or answered. Its callers hold mu, except for once.
type table struct {
	mu    sync.Mutex
	peers map[string]*peer // of those that are not revoked
	count int
	held  int // bytes
}

func newTable() *table { return &table{peers: map[string]*peer{}} }

// peer is what the bridge remembers of one minion.
type peer struct {
	id             string
	key            seal.PublicKey
	open           map[message.ExchangeID]*exchange
	held           int
	counters       window
	taken          []uint64                 // the latest outbox ids that the master took
	takenInBatches []uint64                 // apart, as a batch would push out all others
	posting        map[uint64]chan struct{} // those that it is taking; closed when that ends
}

type exchange struct {
	Request
	from   *peer
	ctx    context.Context // ends when the shim no longer wants the answer
	cancel context.CancelFunc

	missing int // pieces
	working bool
	dropped bool
	reply   *message.Sealed
	held    int
	touched time.Time
	due     time.Time

	poller    string // the subject that waits for the reply
	pollTimer *time.Timer
}

// peer returns the minion with id. Under a new key it inherits nothing from the host that had the old one.
func (t *table) peer(id string, key seal.PublicKey) *peer {
	p := t.peers[id]
	if p == nil {
		p = &peer{id: id, key: key}
		t.peers[id] = p
	}
	if !p.key.Equal(key) {
		p.key = key
		p.counters = window{}
		p.taken, p.takenInBatches = nil, nil
		for _, x := range p.open {
			t.drop(x)
		}
	}
	return p
}

// dueFor is when a body of size bytes must have passed, so that polling alone cannot hold memory.
func dueFor(size int) time.Time {
	return time.Now().Add(maxIdle + time.Duration(size/minRate)*time.Second)
}

// room reports why a request of size bytes must wait. A small one passes when large ones have used up their share,
// unless unfetched replies have overrun it.
func (t *table) room(p *peer, size int) error {
	if size <= message.PieceSize {
		size = -message.MaxSize
	}
	switch {
	case len(p.open) >= message.MaxExchanges || p.held+size > maxPeerHeld:
		return errors.New("this minion has too much under way")
	case t.count >= MaxOpen || t.held+size > maxHeld:
		return errors.New("the master is behind")
	}
	return nil
}

func (t *table) add(ctx context.Context, from *peer, secret message.Exchange, head message.RequestHead) {
	pieces := make([][]byte, message.Pieces(head.Body.Size))
	x := &exchange{
		Request: Request{Minion: from.id, Head: head, secret: secret, pieces: pieces},
		from:    from, missing: len(pieces), due: dueFor(head.Body.Size),
	}
	x.ctx, x.cancel = context.WithCancel(ctx)
	if from.open == nil {
		from.open = map[message.ExchangeID]*exchange{}
	}
	from.open[secret.ID] = x
	t.count++
	t.charge(x, head.Body.Size)
}

// answer puts the reply in the place of the request.
func (t *table) answer(x *exchange, reply message.Sealed) {
	x.working = false
	x.reply = &reply
	x.touched = time.Now()
	x.due = dueFor(len(reply.Body))
	clear(x.pieces)
	t.charge(x, len(reply.Body))
}

// charge notes that x now holds size bytes.
func (t *table) charge(x *exchange, size int) {
	if size <= message.PieceSize {
		size = 0
	}
	t.held += size - x.held
	x.from.held += size - x.held
	x.held = size
}

// drop ends x. It counts against its minion for as long as the master works on it.
func (t *table) drop(x *exchange) {
	x.cancel()
	x.dropped = true
	if x.working || x.from.open[x.secret.ID] != x {
		return
	}
	t.charge(x, 0)
	t.count--
	delete(x.from.open, x.secret.ID)
	if len(x.from.open) == 0 {
		x.from.open = nil // an idle minion keeps no map
	}
}

// dropAbandoned returns the minion of each exchange that it has dropped.
func (t *table) dropAbandoned() (minions []string) {
	if t.count == 0 {
		return nil
	}
	for _, p := range t.peers {
		for _, x := range p.open {
			isIdle := time.Since(x.touched) > maxIdle
			isOverdue := !x.working && time.Now().After(x.due)
			if !x.dropped && (isIdle || isOverdue) {
				minions = append(minions, p.id)
				t.drop(x)
			}
		}
	}
	return minions
}

// forgetRevoked drops the minions whose key can never come back. A suspended one keeps its guard against replays.
func (t *table) forgetRevoked(isRevoked func(id string) bool) {
	maps.DeleteFunc(t.peers, func(id string, p *peer) bool { return len(p.open) == 0 && isRevoked(id) })
}

// once runs post unless the master has taken the outbox entry with this id already.
func (t *table) once(ctx context.Context, p *peer, id uint64, inBatch bool, post func() message.Reply) message.Reply {
	t.mu.Lock()
	for p.posting[id] != nil {
		earlier := p.posting[id]
		t.mu.Unlock()
		select {
		case <-earlier:
		case <-ctx.Done():
			return message.Reply{Status: message.Unsure}
		}
		t.mu.Lock()
	}
	if slices.Contains(p.taken, id) || slices.Contains(p.takenInBatches, id) {
		t.mu.Unlock()
		return message.Reply{Status: message.OK}
	}
	done := make(chan struct{})
	defer close(done)
	if p.posting == nil {
		p.posting = map[uint64]chan struct{}{}
	}
	p.posting[id] = done
	t.mu.Unlock()

	reply := post()

	t.mu.Lock()
	defer t.mu.Unlock()
	delete(p.posting, id)
	if len(p.posting) == 0 {
		p.posting = nil // an idle minion keeps no map
	}
	switch {
	case reply.Status != message.OK:
	case inBatch:
		p.takenInBatches = latest(append(p.takenInBatches, id), 4*message.MaxBatch)
	default:
		p.taken = latest(append(p.taken, id), keptOutboxIDs)
	}
	return reply
}

func latest(ids []uint64, n int) []uint64 { return ids[max(0, len(ids)-n):] }
