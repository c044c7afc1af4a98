package roster

import (
	"context"
	"errors"
	"fmt"

	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	// recentChanges is how far back a Sparse reads the roster. It needs those only for its Archive.
	recentChanges = 20_000
	// maxLookups keeps a storm of connections from filling the queue of NATS's API, which all parts share.
	maxLookups = 32
)

// ErrChanged means that an entry is no longer the newest.
var ErrChanged = errors.New("its entry on the roster has just changed")

// Sparse is a gateway's roster. It holds no minion, and asks NATS for each when that connects. So a gateway's memory and
// start do not grow with the installation. OnMember is told of each change of a minion, with no old entry, and perhaps
// concurrently.
type Sparse struct {
	*Roster
	// Recent is how many changes it reads back.
	Recent  uint64
	lookups chan struct{}
}

// NewSparse needs an archive, as that alone remembers the minions' versions.
func NewSparse(trust *identity.Trust, archive *Archive) *Sparse {
	s := &Sparse{Roster: New(trust), Recent: recentChanges, lookups: make(chan struct{}, maxLookups)}
	s.Archive = archive
	return s
}

// Entry is a member, as it was when it was looked up.
type Entry = record.Record[record.Member]

// Reader returns the reader that keeps s up to date. After a break it may have missed changes of minions, so the caller
// looks up again those that it serves.
func (s *Sparse) Reader(conn *bus.Conn, refused *tally.Tally, live func(bool)) bus.Reader {
	readsAll := false
	sweep := func(stored map[string]bool) {
		s.sweep(stored)
		if readsAll { // or it would forget versions that NATS may yet roll back
			s.Archive.sweep(stored)
		}
	}
	reader := newReader(bus.Any, s.apply, sweep, refused, live)
	reader.Prepare = func(ctx context.Context) (uint64, error) {
		last, err := conn.Last(ctx, bus.RosterStream, bus.Roster(bus.Any))
		readsAll = last.Seq <= s.Recent
		if err != nil || readsAll {
			return 0, err
		}
		for _, filter := range bus.RosterParts() {
			if err := conn.Scan(ctx, bus.Reader{Stream: bus.RosterStream, Filter: filter, Each: reader.Each}); err != nil {
				return 0, err
			}
		}
		return last.Seq - s.Recent, nil
	}
	return reader
}

func (s *Sparse) apply(key string, data []byte) error {
	if bus.Part(bus.Record(key), 3) != string(identity.Minion) {
		return s.Apply(key, data)
	}
	if version := record.Peek(data).Version; version > 0 && version == s.Archive.version(key) {
		return nil
	}
	_, err := s.learn(key, data)
	return err
}

// learn verifies a minion's record, and tells of it if it is news.
func (s *Sparse) learn(key string, data []byte) (Entry, error) {
	entry, err := s.openMember(key, data)
	if err != nil {
		return Entry{}, err
	}
	seen := s.Archive.version(key)
	if entry.Version < seen {
		return Entry{}, rolledBack(key, seen, entry.Version)
	}
	if entry.Gone {
		entry.Value = record.Member{Name: entry.Value.Name}
	}
	if entry.Version > seen {
		s.Archive.add(data)
		s.OnMember(record.Member{}, entry.Value)
	}
	if entry.Gone {
		return Entry{}, nil
	}
	return entry, nil
}

// LookUp returns the zero Entry for a name that is not on the roster.
func (s *Sparse) LookUp(ctx context.Context, conn *bus.Conn, name identity.Name) (Entry, error) {
	if name.Role != identity.Minion {
		return Entry{Value: s.Member(name)}, nil
	}
	select {
	case s.lookups <- struct{}{}:
	case <-ctx.Done():
		return Entry{}, fmt.Errorf("too many look-ups wait for NATS: %w", context.Cause(ctx))
	}
	key := record.MemberKey(name)
	last, err := conn.Last(ctx, bus.RosterStream, bus.Record(key))
	<-s.lookups
	switch {
	case err != nil:
		return Entry{}, err
	case last.Data != nil:
		return s.learn(key, last.Data)
	case s.Archive.version(key) > 0: // the host must not be told to enrol anew
		return Entry{}, fmt.Errorf("NATS has lost the entry of %s, and the CA has yet to write it again", name)
	}
	return Entry{}, nil
}

// CheckCurrent returns ErrChanged if OnMember has been told of a later version, or is about to be.
func (s *Sparse) CheckCurrent(entry Entry) error {
	if s.Archive.version(entry.Key) > entry.Version {
		return ErrChanged
	}
	return nil
}
