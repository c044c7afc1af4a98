package natsd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// The nodes and the CA keep a migration's progress in a stream of its own, until the CA next starts.
const (
	progressStream  = "SG_MIGRATION"
	progressSubject = "$JS.EVENT.SALTGATE.migration"
	askPatience     = 5 * time.Second
)

const migrateHint = "start every node with its new file, and on each stock nats-server run `saltgate nats migrate`"

// progress is how far the old streams have been copied. Nodes take turns, and each replaces what it has a longer copy of.
type progress struct {
	Turn     string            `json:"turn"`     // the node that is copying; one that crashes resumes its turn
	Copied   map[string]uint64 `json:"copied"`   // the last sequence number of each stream that is whole
	Begun    map[string]bool   `json:"begun"`    // the streams that are not
	Finished map[string]int    `json:"finished"` // each node that has had its turn, with how many nodes its file names
	IsClosed bool              `json:"closed"`   // the streams are the CA's from now on

	seq uint64
}

// checkComplete waits for every node, as any of them may have the only whole copy of a stream.
func (p *progress) checkComplete() error {
	nodes := slices.Max(append(slices.Collect(maps.Values(p.Finished)), 1))
	switch {
	case p.Turn != "":
		return fault.New("if that has stopped, start it again", "node %s is copying the old streams", p.Turn)
	case len(p.Finished) < nodes:
		return fault.New(migrateHint, "not every node has handed over its old streams; these have: %q", slices.Sorted(maps.Keys(p.Finished)))
	case len(p.Begun) > 0:
		return fault.New("run `saltgate nats migrate` on another node", "these streams are not whole: %q", slices.Sorted(maps.Keys(p.Begun)))
	}
	return nil
}

// progressStore reads and writes the progress.
type progressStore struct{ js jetstream.JetStream }

// last returns nil if there is no such stream, and an empty message if that has none.
func last(ctx context.Context, js jetstream.JetStream, name, subject string) (*jetstream.RawStreamMsg, error) {
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	stream, err := js.Stream(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	stored, err := stream.GetLastMsgForSubject(ctx, subject)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return &jetstream.RawStreamMsg{}, nil
	}
	return stored, err
}

// read returns nil if no migration has begun, unless it is to begin one.
func (s progressStore) read(ctx context.Context, begin bool) (*progress, error) {
	stored, err := last(ctx, s.js, progressStream, progressSubject)
	if err != nil || stored == nil && !begin {
		return nil, err
	}
	p := &progress{Copied: map[string]uint64{}, Begun: map[string]bool{}, Finished: map[string]int{}}
	if stored == nil {
		ctx, cancel := context.WithTimeout(ctx, askPatience)
		defer cancel()
		_, err := s.js.CreateStream(ctx, jetstream.StreamConfig{Name: progressStream, Subjects: []string{progressSubject}, MaxMsgsPerSubject: 1})
		return p, err
	}
	if stored.Sequence == 0 {
		return p, nil
	}
	p.seq = stored.Sequence
	return p, json.Unmarshal(stored.Data, p)
}

// write fails if anybody has written since p was read.
func (s progressStore) write(ctx context.Context, p *progress) error {
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	data, err := json.Marshal(p)
	if err != nil {
		return err
	}
	ack, err := s.js.Publish(ctx, progressSubject, data, jetstream.WithExpectLastSequence(p.seq))
	if err != nil {
		return fmt.Errorf("note the migration's progress: %w", err)
	}
	p.seq = ack.Sequence
	return nil
}

// CheckMigrated reports why the CA may not create streams yet, and ends a migration that is complete.
//
// A CA of this release writes to the subject mark in its private stream. isUpgraded says that the caller has served
// under an earlier release only, so that the nodes may have old streams even if none of them has said so.
func CheckMigrated(ctx context.Context, conn *bus.Conn, mark string, isUpgraded bool) error {
	js, err := jetstream.New(conn.Conn)
	if err != nil {
		return err
	}
	marked, err := last(ctx, js, string(bus.PrivateStream), mark)
	if err != nil {
		return err
	}
	if marked != nil && marked.Sequence > 0 {
		ctx, cancel := context.WithTimeout(ctx, askPatience)
		defer cancel()
		_ = js.DeleteStream(ctx, progressStream) // there is seldom one, and it does no harm
		return nil
	}
	store := progressStore{js}
	p, err := store.read(ctx, isUpgraded)
	if err != nil || p == nil || p.IsClosed {
		return err
	}
	if err := p.checkComplete(); err != nil {
		return err
	}
	p.IsClosed = true
	return store.write(ctx, p)
}
