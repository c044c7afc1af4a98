package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/bridge/internal/guard"
	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	// receiptWait is how long a return's answer waits for NATS. The shim sends the
	// receipt itself after that.
	receiptWait = time.Second
	maxReceipts = 4 * maxExchanges
)

// receipts gathers the verdicts that are alike into one entry of the ledger.
type receipts struct {
	changed wake.Signal

	mu      sync.Mutex
	waiting map[string]*alike
	count   int
}

type alike struct {
	receipt message.Receipt
	minions []string
	stored  chan struct{}
	err     error
}

// add returns nil if there is no room.
func (q *receipts) add(id string, r message.Receipt) *alike {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.count >= maxReceipts {
		return nil
	}
	if q.waiting == nil {
		q.waiting = map[string]*alike{}
	}
	key := string(pack.Encode(r))
	if q.waiting[key] == nil {
		q.waiting[key] = &alike{receipt: r, stored: make(chan struct{})}
	}
	q.waiting[key].minions = append(q.waiting[key].minions, id)
	q.count++
	q.changed.Fire()
	return q.waiting[key]
}

func (b *bridge) writeReceipts(ctx context.Context) {
	q := &b.receipts
	var all map[string]*alike
	take := func() bool {
		q.mu.Lock()
		defer q.mu.Unlock()
		all, q.waiting, q.count = q.waiting, nil, 0
		return len(all) > 0
	}
	for q.changed.Until(ctx, take) == nil {
		var writes errgroup.Group
		writes.SetLimit(64)
		for _, a := range all {
			writes.Go(func() error {
				defer close(a.stored)
				for minions := range slices.Chunk(a.minions, targetsPerEntry) {
					entry := bus.LedgerEntry{Minions: minions, Receipt: &a.receipt}
					a.err = errors.Join(a.err, b.conn.Store(ctx, bus.Ledger(b.name.Fleet, bus.ReceiptEntry, a.receipt.JID), bus.Encode(entry)))
				}
				return nil
			})
		}
		_ = writes.Wait() // each has its own error
	}
}

func (b *bridge) storeReceipts(ctx context.Context, id string, receipts ...message.Receipt) error {
	var added []*alike
	for _, r := range receipts {
		added = append(added, b.receipts.add(id, r))
	}
	for _, a := range added {
		if a == nil {
			return master.Untaken(errors.New("too many receipts wait for NATS"))
		}
		select {
		case <-a.stored:
		case <-ctx.Done():
			return master.Untaken(context.Cause(ctx))
		}
		if a.err != nil {
			return master.Untaken(a.err)
		}
	}
	return nil
}

func (b *bridge) takeReceipts(ctx context.Context, id string, body []byte) error {
	if len(body) > message.PieceSize {
		return errors.New("too many receipts")
	}
	receipts, err := pack.Decode[[]message.Receipt](body)
	if err != nil || len(receipts) > message.MaxReceipts {
		return errors.Join(errors.New("the receipts are unreadable or too many"), err)
	}
	for _, r := range receipts {
		if guard.CheckJID(r.JID) != nil || len(r.Verdict) > 16 {
			return fmt.Errorf("the receipt for %.64q is malformed", r.JID)
		}
	}
	return b.storeReceipts(ctx, id, receipts...)
}

// receiptFor spares the shim a request of its own, and reports whether it has.
func (b *bridge) receiptFor(ctx context.Context, id string, load salt.Map) bool {
	ctx, cancel := context.WithTimeout(ctx, receiptWait)
	defer cancel()
	r := message.Receipt{JID: load.Get("jid").Text(), Verdict: message.Returned}
	if code, ok := load.Get("retcode").Int(); ok {
		r.Retcode = &code
	}
	return b.storeReceipts(ctx, cmp.Or(load.Get("resource_id").Text(), id), r) == nil
}
