// Package history is a fleet's job cache in NATS. Records are only ever added, and whoever reads them takes the first
// of each kind. So storing one twice does no harm.
//
// Bridges write and read it, and the CA reads it for admins. It keeps no state.
package history

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/vmihailenco/msgpack/v5"
	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/sealed"
)

// Kind says what a Record's Data is.
type Kind string

// The kinds.
const (
	Load    Kind = "load"    // the job, as its master published it
	Outline Kind = "outline" // stands for the Load of a job that no master published, like a runner
	EndTime Kind = "end"     // text; the last one counts
	Minions Kind = "minions" // a list of some that are expected; all such lists count
	Return  Kind = "return"  // of Minion
	Start   Kind = "start"   // where a runner runs
)

// Group is the kinds of record that are read together.
type Group string

// The groups.
const (
	Heads   Group = "job.%s.head"
	Jobs    Group = "job.%s.*" // the heads, and the lists of minions
	Results Group = "result.%s"

	lists Group = "job.%s.minions"
)

var groups = map[Kind]Group{Load: Heads, Outline: Heads, EndTime: Heads, Minions: lists, Return: Results, Start: Results}

// Record is one fact about a job.
type Record struct {
	Kind   Kind               `msgpack:"kind"`
	JID    string             `msgpack:"jid"`
	Minion string             `msgpack:"minion,omitempty"`
	Data   msgpack.RawMessage `msgpack:"data"` // as Salt packs it
}

// ErrMalformed means that a record can never be stored.
var ErrMalformed = errors.New("a record is malformed")

func (r Record) check() error {
	switch {
	case groups[r.Kind] == "":
		return fmt.Errorf("%.32q is no kind of record", r.Kind)
	case r.JID == "" || len(r.JID) > 255:
		return fmt.Errorf("%.64q is not a jid", r.JID)
	case r.Kind == Return && r.Minion == "":
		return errors.New("it is a return, and names no minion")
	case len(r.Data) == 0:
		return errors.New("it has no data")
	}
	return nil
}

// Store is one fleet's history.
type Store struct{ sealed.Store }

// Add stores records for the time keep, or with 0 until the fleet needs the room. Those of a job share a message.
func (s Store) Add(ctx context.Context, keep time.Duration, records ...Record) error {
	batches := map[string][]Record{}
	for _, r := range records {
		if err := r.check(); err != nil {
			return fmt.Errorf("%w: %w", ErrMalformed, err)
		}
		name := fmt.Sprintf(string(groups[r.Kind]), record.Token(r.JID))
		batches[name] = append(batches[name], r)
	}
	var writes errgroup.Group
	writes.SetLimit(16)
	for name, batch := range batches {
		writes.Go(func() error { return s.Append(ctx, bus.History, name, pack.Encode(batch), keep) })
	}
	return writes.Wait()
}

// Read gives each batch of a job's records, or with no jid of every job's, in the order in which they were stored. A batch
// may come twice. It returns how many messages were forged, or sealed under a key that is lost.
func (s Store) Read(ctx context.Context, group Group, jid string, each func([]Record) error) (unreadable int, err error) {
	job := record.Token(jid)
	if jid == "" {
		job = "*"
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	opener := s.NewOpener()
	take := func(m bus.Stored) {
		batch, err := open(ctx, opener, m)
		if errors.Is(err, sealed.ErrKeysAway) {
			stop(err)
		} else if err != nil {
			unreadable++
		} else if err := each(batch); err != nil {
			stop(err)
		}
	}
	filter := bus.History.Subject(s.Fleet, fmt.Sprintf(string(group), job))
	err = s.Conn.Scan(ctx, bus.Reader{Stream: bus.History.Of(s.Fleet), Filter: filter, Each: take})
	if ctx.Err() != nil {
		return unreadable, context.Cause(ctx)
	}
	return unreadable, err
}

func open(ctx context.Context, opener *sealed.Opener, m bus.Stored) ([]Record, error) {
	plain, err := opener.Open(ctx, m)
	if plain == nil {
		return nil, err
	}
	return pack.Decode[[]Record](plain)
}
