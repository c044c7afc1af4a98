// Package returns takes a minion's return to the master, and its verdict to the ledger. Deliverer.Deliver is the one
// place that decides how.
//
// The request handler calls it, from many goroutines. Batcher, Direct and Receipts each have a Run.
package returns

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
)

// A master that answers so has not taken the return.
var (
	ErrRaised   = errors.New("it raised an exception; see its log")
	ErrUnsigned = errors.New("it wants another signature; see its log")
)

// Master is what this package needs of master.Client.
type Master interface {
	Config() *saltconf.Master
	Reread()
	IsSignedIn(id string) bool
	Request(ctx context.Context, id string, load salt.Map) (salt.Value, error)
	Own(ctx context.Context, cmd string, fields ...salt.Field) (salt.Value, error)
	Fire(ctx context.Context, events ...salt.Value) error
}

// Return is a load that the guard has passed.
type Return struct {
	Minion       string
	Load         salt.Map
	FromOutbox   bool
	WantsReceipt bool
}

func (r Return) jid() string { return r.Load.Get("jid").Text() }

// Deliverer takes returns to the master. Its fields are set before its first use.
type Deliverer struct {
	Master   Master
	IsFiled  func(id string) bool // whether the master has accepted the id
	JobCache *JobCache
	Batcher  *Batcher // nil sends every return alone
	Direct   *Direct
	Receipts *Receipts
	Arrived  func(jid, minion string)
	Taken    *atomic.Uint64
	Tasks    *task.Group
	Log      *slog.Logger
}

// Deliver returns nil once the master has taken r, and reports whether the ledger has its receipt. Only the waits
// end with ctx: a call that has begun runs to its end.
func (d *Deliverer) Deliver(ctx context.Context, r Return, turn *master.Turn) (receipted bool, err error) {
	d.Arrived(r.jid(), r.Minion)
	err = errNotBatched
	switch {
	case !d.canBatch(r) || turn.IsHeld(): // a large return holds its turn already
	case d.Direct.canTake(r):
		err = d.Direct.send(ctx, r)
	case d.JobCache.has(r.jid()):
		err = d.Batcher.send(ctx, r)
	}
	if errors.Is(err, errNotBatched) {
		err = d.sendAlone(ctx, r, turn)
	}
	if errors.Is(err, ErrUnsigned) {
		d.Master.Reread() // it may have begun to want signatures
	}
	if !master.WasTaken(err) {
		return false, err
	}
	d.Taken.Add(1)
	d.Log.Debug("return taken", "jid", r.jid(), "minion", r.Minion)
	if !r.WantsReceipt {
		return false, nil
	}
	return d.Receipts.storeReturned(ctx, r) == nil, nil
}

func (d *Deliverer) canBatch(r Return) bool {
	if d.Batcher == nil || !r.FromOutbox || r.Load.Get("resource_id") != nil {
		return false
	}
	wantsSignatures := d.Master.Config().Options.Bool("require_minion_sign_messages", false)
	return !wantsSignatures && d.IsFiled(r.Minion)
}

func (d *Deliverer) sendAlone(ctx context.Context, r Return, turn *master.Turn) error {
	if err := turn.Take(ctx); err != nil {
		return err
	}
	defer turn.Release()
	if r.jid() == "req" || d.Direct.IsOn() { // the master makes the jid, or its job cache finds the job
		return errorOf(d.Master.Request(d.Tasks.Context(), r.Minion, r.Load))
	}
	isFirst, err := d.JobCache.begin(ctx, r.jid())
	if err != nil {
		return master.Untaken(err)
	}
	if !isFirst {
		return errorOf(d.Master.Request(d.Tasks.Context(), r.Minion, r.Load))
	}
	defer d.JobCache.end(r.jid())
	// The first return of a job that the master does not know needs a target; JobCache says why.
	targeted := r.Load.With("tgt", salt.List(salt.Str(r.Minion))).With("tgt_type", salt.Str("list"))
	answer, err := d.Master.Request(d.Tasks.Context(), r.Minion, targeted)
	if err == nil {
		d.JobCache.Add(r.jid())
	}
	return errorOf(answer, err)
}

// errorOf reads a master's answer to a return. Salt answers "" if it has raised, and False if it wants another signature.
func errorOf(answer salt.Value, err error) error {
	if text, isText := answer.Bytes(); isText && len(text) == 0 {
		return ErrRaised
	}
	if taken, isBool := answer.Bool(); isBool && !taken {
		return ErrUnsigned
	}
	return err
}
