// Package jobcache is the bridge's side of the job cache that the masters share. The master's side is the returner in
// saltext.
//
// The local socket calls a Keeper for that module, and the returns and runners call it too, from many goroutines. Its Run
// works off what the module has had to spool.
package jobcache

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/fleet"
	"github.com/saltgate/saltgate/bridge/internal/link"
	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/bridge/internal/masterfs"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/shared/history"
)

const (
	// storeWait may outlast the module, which then spools its records. Storing them twice does no harm.
	storeWait = 3 * time.Second
	// restAfterFailure spares the master a wait for each job, while NATS takes nothing.
	restAfterFailure = 5 * time.Second
	// partSize is how much of an answer the module gets at once, as each part costs it a call.
	partSize = 64 << 10
)

// Keeper stores and reads one fleet's history. Its exported fields are set before its first use.
type Keeper struct {
	History history.Store
	Master  *master.Client
	Bus     *master.Bus
	Peers   *fleet.Peers
	// Cached is told of each job whose returns need not pass through the master.
	Cached func(jid string)
	Tally  *tally.Tally

	failed atomic.Pointer[time.Time]
}

func (k *Keeper) dir(names ...string) string {
	return filepath.Join(k.Master.Config().CacheDir, "saltgate", filepath.Join(names...))
}

// check fails at once where NATS is not likely to answer.
func (k *Keeper) check() error {
	failed := k.failed.Load()
	if !k.History.Conn.IsConnected() || failed != nil && time.Since(*failed) < restAfterFailure {
		return fault.New("mend NATS", "the fleet's history is out of reach")
	}
	return nil
}

func (k *Keeper) add(ctx context.Context, keep time.Duration, records []history.Record) error {
	if err := k.check(); err != nil {
		return err
	}
	const bytesPerSecond = 4 << 20
	ctx, cancel := context.WithTimeout(ctx, storeWait+time.Duration(sizeOf(records)/bytesPerSecond)*time.Second)
	defer cancel()
	err := k.History.Add(ctx, keep, records...)
	if err != nil && !errors.Is(err, history.ErrMalformed) {
		k.failed.Store(new(time.Now()))
		k.Tally.NoteError(ctx, "history waits for NATS", err)
	}
	return err
}

func sizeOf(records []history.Record) (size int) {
	for _, r := range records {
		size += len(r.Data)
	}
	return size
}

// Store serves the module.
func (k *Keeper) Store(ctx context.Context, r link.Request, _ link.Reply) error {
	if err := k.add(ctx, r.KeepFor(), r.Records); err != nil {
		return err
	}
	if r.JID != "" {
		k.Cached(r.JID)
	}
	return nil
}

// StoreReturns stores those that the master's job cache will not see. The master gets a copy in one file for each job,
// for when it has no bridge.
func (k *Keeper) StoreReturns(ctx context.Context, returns []history.Record) error {
	if err := k.add(ctx, k.Bus.Features().Keep(), returns); err != nil {
		return err
	}
	byJob := map[string][]history.Record{}
	for _, r := range returns {
		byJob[r.JID] = append(byJob[r.JID], r)
	}
	for jid, records := range byJob {
		k.Tally.NoteError(ctx, "the master has no copy of some returns", k.leaveCopy(jid, records))
	}
	return nil
}

func (k *Keeper) leaveCopy(jid string, records []history.Record) error {
	dir := k.dir("returns", fmt.Sprintf("%x", sha256.Sum256([]byte(jid))))
	if err := masterfs.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	name := fmt.Sprint(time.Now().UnixNano(), "-", rand.Text())
	return masterfs.CreateFile(filepath.Join(dir, name), link.Frame(link.Answer{Records: records}), 0o600)
}

var groups = map[string]history.Group{"heads": history.Heads, "jobs": history.Jobs, "results": history.Results}

// Read serves the module.
func (k *Keeper) Read(ctx context.Context, r link.Request, reply link.Reply) error {
	group, isKnown := groups[r.Kind]
	if !isKnown {
		return fmt.Errorf("%.32q is no group of records", r.Kind)
	}
	if r.JID == "" && group != history.Heads || len(r.JID) > 255 { // no job has such a jid
		return nil
	}
	if err := k.check(); err != nil {
		return err
	}
	runner := k.watchRunner()
	var part []history.Record
	size := 0
	unreadable, err := k.History.Read(ctx, group, r.JID, func(records []history.Record) error {
		part = append(part, runner.sift(records)...)
		size += sizeOf(records)
		if size < partSize {
			return nil
		}
		err := reply(link.Answer{Records: part})
		part, size = nil, 0
		return err
	})
	if unreadable > 0 {
		lost := errors.New("it is forged, or its key was lost when the CA was restored")
		k.Tally.Note("a part of the history cannot be read", lost, "messages", unreadable)
	}
	if err != nil {
		return err
	}
	return reply(link.Answer{Records: append(part, runner.verdict()...)})
}
