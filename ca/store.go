package ca

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

// store keeps signed records in JetStream, which orders the replicas' writes.
// It does not trust what it reads back: a record that is forged, older than the
// one it knows or missing is written again.
type store struct {
	dir    Dir
	conn   *bus.Conn
	roster *roster.Roster
	signer func() record.Signer
	tally  *tally.Tally
	learnt func(key string, data []byte) // if set, is told of each new version

	writers  keyLocks // spare a replica from racing with itself
	learners keyLocks // keep a key's versions in order, while others use the disk too

	mu        sync.Mutex
	known     map[string]copyOf
	doubtful  map[string]bool // JetStream may not have the known version
	unwritten map[string]bool // the journal lacks the known version
}

type copyOf struct {
	version uint64
	data    []byte
}

type keyLocks [64]sync.Mutex

var lockSeed = maphash.MakeSeed()

func (l *keyLocks) lock(key string) (unlock func()) {
	mu := &l[maphash.String(lockSeed, key)%uint64(len(l))]
	mu.Lock()
	return mu.Unlock
}

// errUnchanged ends an update that has nothing to write.
var errUnchanged = errors.New("unchanged")

func streamOf(key string) bus.Stream {
	if strings.HasPrefix(key, "roster.") {
		return bus.RosterStream
	}
	return bus.PrivateStream
}

// load reads the journal.
func (s *store) load() error {
	s.known, s.doubtful, s.unwritten = map[string]copyOf{}, map[string]bool{}, map[string]bool{}
	paths, err := s.dir.list(journalDir)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err == nil {
			key, _ := record.Peek(data)
			_, err = s.learn(key, data, false)
		}
		if err != nil {
			return fault.New("restore that file from a backup, or delete it if NATS still has the CA's records", "%s: %w", path, err)
		}
	}
	return err
}

var errBehind = errors.New("JetStream holds an older version")

// learn takes in data if it is the newest version of key, and returns that.
func (s *store) learn(key string, data []byte, journal bool) (copyOf, error) {
	defer s.learners.lock(key)()
	old := s.newest(key)
	if len(data) > 0 && string(old.data) == string(data) {
		return old, nil
	}
	if len(data) == 0 {
		return old, errBehind
	}
	rec, err := record.Open[msgpack.RawMessage](s.roster.Trust, key, data)
	if err != nil {
		return old, errors.Join(errBehind, err)
	}
	if rec.Version <= old.version {
		return old, errBehind
	}
	var outvoted error
	if revoked, undone := undoesRevocation(key, old.data, data); undone {
		rec.Version, outvoted = nextVersion(rec.Version), errBehind
		if data, err = (record.Record[record.Member]{Key: key, Version: rec.Version, Value: revoked}).Sign(s.signer()); err != nil {
			return old, err
		}
	}
	if journal && !strings.HasPrefix(key, certPrefix) {
		// NATS has the change, and a full disk must not block a revocation. flushJournal tries again, and reports it.
		_ = s.journal(key, data)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.known[key] = copyOf{rec.Version, data}
	if streamOf(key) == bus.RosterStream {
		err = errors.Join(err, s.roster.Apply(key, data))
	} else if s.learnt != nil {
		s.learnt(key, data)
	}
	return s.known[key], errors.Join(err, outvoted)
}

// undoesRevocation reports a change by a replica from which NATS hid a
// revocation. The revocation then stands, under a higher version.
func undoesRevocation(key string, old, now []byte) (revoked record.Member, undone bool) {
	if revoked = record.Unverified[record.Member](old); revoked.State != record.Revoked || key != record.MemberKey(revoked.Name) {
		return revoked, false
	}
	next := record.Unverified[record.Member](now)
	return revoked, next.State != record.Revoked && !next.Enrolled.After(revoked.Enrolled)
}

// read returns the newest version of key, and the place that a write replaces.
func (s *store) read(ctx context.Context, key string) (newest copyOf, seq uint64, behind bool, err error) {
	last, err := s.conn.Last(ctx, streamOf(key), bus.Record(key))
	if err != nil {
		return newest, 0, false, err
	}
	newest, err = s.learn(key, last.Data, true)
	if behind = errors.Is(err, errBehind); behind {
		err = nil
	}
	return newest, last.Seq, behind, err
}

func decode[T any](s *store, key string, c copyOf) (record.Record[T], error) {
	if c.version == 0 {
		return record.Record[T]{Key: key}, nil
	}
	return record.Open[T](s.roster.Trust, key, c.data)
}

// get returns the record under key. Its Version is 0 if there is none.
func get[T any](ctx context.Context, s *store, key string) (record.Record[T], error) {
	c, _, _, err := s.read(ctx, key)
	if err != nil {
		return record.Record[T]{}, err
	}
	return decode[T](s, key, c)
}

// cached is get without asking NATS, so it may lag behind another replica.
func cached[T any](s *store, key string) T {
	return record.Unverified[T](s.newest(key).data) // learn verified it
}

func (s *store) newest(key string) copyOf {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.known[key]
}

func (s *store) keys(prefix string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var keys []string
	for key := range s.known {
		if strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// update applies change to the newest value under key, again if another replica
// wrote first. change may read other records, but not update any.
func update[T any](ctx context.Context, s *store, key string, change func(*T) error) (T, error) {
	defer s.writers.lock(key)()
	backoff := retry.Backoff{Min: time.Millisecond, Max: 100 * time.Millisecond}
	for range 200 {
		c, seq, _, err := s.read(ctx, key)
		if err != nil {
			return *new(T), err
		}
		rec, err := decode[T](s, key, c)
		if err == nil {
			err = change(&rec.Value)
		}
		if errors.Is(err, errUnchanged) {
			return rec.Value, nil
		}
		if err != nil {
			return rec.Value, err
		}
		rec.Version = nextVersion(rec.Version)
		data, err := rec.Sign(s.signer())
		if err == nil {
			err = s.replace(ctx, key, seq, data)
		}
		if err == nil {
			if _, err = s.learn(key, data, true); errors.Is(err, errBehind) {
				err = nil // another replica has built on it already
			}
		}
		if !errors.Is(err, bus.ErrConflict) || !backoff.Wait(ctx) {
			return rec.Value, err
		}
	}
	return *new(T), fmt.Errorf("record %.400q keeps changing", key)
}

// replace looks what became of a write whose acknowledgement was lost. Applying its change again could spend a token twice.
func (s *store) replace(ctx context.Context, key string, seq uint64, data []byte) error {
	err := s.conn.Replace(ctx, bus.Record(key), seq, data)
	if !errors.Is(err, bus.ErrUnsure) {
		return err
	}
	last, readErr := s.conn.Last(ctx, streamOf(key), bus.Record(key))
	if readErr == nil && bytes.Equal(last.Data, data) {
		return nil
	}
	return err
}

// nextVersion follows the clock, so that a CA restored from an old backup still
// writes versions that everybody takes.
func nextVersion(last uint64) uint64 { return max(last+1, uint64(time.Now().UnixMilli())) }

// adopt takes in a record that was signed offline.
func (s *store) adopt(ctx context.Context, data []byte) error {
	key, _ := record.Peek(data)
	if _, err := record.Open[msgpack.RawMessage](s.roster.Trust, key, data); err != nil {
		return err
	}
	if _, err := s.learn(key, data, true); err != nil && !errors.Is(err, errBehind) {
		return err
	}
	return s.mend(ctx, key)
}

func (s *store) mend(ctx context.Context, key string) error {
	c, seq, behind, err := s.read(ctx, key)
	if err != nil || !behind || c.version == 0 {
		return err
	}
	return s.replace(ctx, key, seq, c.data)
}

// mendAll writes again whatever JetStream has lost or has wrong.
func (s *store) mendAll(ctx context.Context) error {
	s.mu.Lock()
	keys := slices.Sorted(maps.Keys(s.doubtful))
	clear(s.doubtful)
	s.mu.Unlock()
	for i, key := range keys {
		if err := s.mend(ctx, key); err != nil {
			s.doubt(keys[i:]...)
			return err
		}
	}
	return nil
}

func (s *store) doubt(keys ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		if s.known[key].version > 0 {
			s.doubtful[key] = true
		}
	}
}

// follow learns what other replicas write under prefix, until ctx ends.
func (s *store) follow(ctx context.Context, prefix string, caughtUp func()) {
	seen, live := map[string]bool{}, false
	s.conn.Tail(ctx, bus.Reader{
		Stream: streamOf(prefix), Filter: bus.Record(prefix + ">"),
		Each: func(m bus.Stored) {
			key := bus.KeyOf(m.Subject)
			_, err := s.learn(key, m.Data, true)
			if errors.Is(err, errBehind) {
				s.doubt(key)
			} else if !live {
				seen[key] = true
			}
			if err != nil && err != errBehind { //nolint:errorlint // a bare errBehind is routine after two quick writes
				s.tally.Note("stored record not taken", err)
			}
		},
		Live: func(now bool) {
			if live = now; live {
				s.doubt(slices.DeleteFunc(s.keys(prefix), func(key string) bool { return seen[key] })...)
				caughtUp()
			}
			clear(seen)
		},
	})
}
