package returns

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
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	// receiptWait is how long a return's answer waits for NATS. The shim sends the receipt itself after that.
	receiptWait = time.Second
	maxReceipts = 32 << 10
)

// Receipts writes verdicts to the ledger. Those that are alike share one entry.
type Receipts struct {
	store   func(ctx context.Context, jid string, entry bus.LedgerEntry) error
	changed wake.Signal

	mu      sync.Mutex
	waiting map[groupKey]*receiptGroup
	count   int
}

type groupKey struct {
	receipt      string // its bytes
	areResources bool
}

// receiptGroup is the minions that have the same verdict on one job.
type receiptGroup struct {
	receipt      message.Receipt
	minions      []string
	areResources bool
	stored       chan struct{}
	err          error // set before stored is closed
}

// NewReceipts returns one that must be run.
func NewReceipts(store func(ctx context.Context, jid string, entry bus.LedgerEntry) error) *Receipts {
	return &Receipts{store: store, waiting: map[groupKey]*receiptGroup{}}
}

// StoreFromShim takes the body of a shim's request.
func (r *Receipts) StoreFromShim(ctx context.Context, minion string, body []byte) error {
	if len(body) > message.PieceSize {
		return errors.New("too many receipts")
	}
	receipts, err := pack.Decode[[]message.Receipt](body)
	if err != nil || len(receipts) > message.MaxReceipts {
		return errors.Join(errors.New("the receipts are unreadable or too many"), err)
	}
	for _, receipt := range receipts {
		if guard.CheckJID(receipt.JID) != nil || len(receipt.Verdict) > 16 {
			return fmt.Errorf("the receipt for %.64q is malformed", receipt.JID)
		}
	}
	return r.storeAll(ctx, runner{id: minion}, receipts...)
}

// storeReturned spares the shim a request of its own.
func (r *Receipts) storeReturned(ctx context.Context, ret Return) error {
	ctx, cancel := context.WithTimeout(ctx, receiptWait)
	defer cancel()
	receipt := message.Receipt{JID: ret.jid(), Verdict: message.Returned}
	if code, ok := ret.Load.Get("retcode").Int(); ok {
		receipt.Retcode = &code
	}
	resource := ret.Load.Get("resource_id").Text()
	return r.storeAll(ctx, runner{id: cmp.Or(resource, ret.Minion), isResource: resource != ""}, receipt)
}

// runner is a minion, or a resource for which one speaks.
type runner struct {
	id         string
	isResource bool
}

func (r *Receipts) storeAll(ctx context.Context, by runner, receipts ...message.Receipt) error {
	var groups []*receiptGroup
	for _, receipt := range receipts {
		group := r.add(by, receipt)
		if group == nil {
			return master.Untaken(errors.New("too many receipts wait for NATS"))
		}
		groups = append(groups, group)
	}
	for _, group := range groups {
		select {
		case <-group.stored:
		case <-ctx.Done():
			return master.Untaken(context.Cause(ctx))
		}
		if group.err != nil {
			return master.Untaken(group.err)
		}
	}
	return nil
}

// add returns nil if there is no room.
func (r *Receipts) add(by runner, receipt message.Receipt) *receiptGroup {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.count >= maxReceipts {
		return nil
	}
	key := groupKey{string(pack.Encode(receipt)), by.isResource}
	group := r.waiting[key]
	if group == nil {
		group = &receiptGroup{receipt: receipt, areResources: by.isResource, stored: make(chan struct{})}
		r.waiting[key] = group
	}
	group.minions = append(group.minions, by.id)
	r.count++
	r.changed.Fire()
	return group
}

// Run writes what waits, until ctx ends.
func (r *Receipts) Run(ctx context.Context) {
	for {
		if err := r.changed.Until(ctx, r.hasWaiting); err != nil {
			return
		}
		var writes errgroup.Group
		writes.SetLimit(64)
		groups, count := r.takeAll()
		for _, group := range groups {
			writes.Go(func() error { return r.write(ctx, group) })
		}
		_ = writes.Wait() // each group has its own error
		letMoreGather(ctx, count, maxReceipts)
	}
}

func (r *Receipts) hasWaiting() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.count > 0
}

func (r *Receipts) takeAll() (all map[groupKey]*receiptGroup, count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	all, count = r.waiting, r.count
	r.waiting = map[groupKey]*receiptGroup{}
	r.count = 0
	return all, count
}

func (r *Receipts) write(ctx context.Context, group *receiptGroup) error {
	defer close(group.stored)
	for minions := range slices.Chunk(group.minions, bus.MinionsPerEntry) {
		entry := bus.LedgerEntry{Minions: minions, Receipt: &group.receipt, AreResources: group.areResources}
		group.err = errors.Join(group.err, r.store(ctx, group.receipt.JID, entry))
	}
	return group.err
}
