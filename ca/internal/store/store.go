// Package store keeps the CA's signed records in JetStream, which orders the replicas' writes, and in a journal on disk.
// It does not trust what it reads back: a record that is forged, older than the one it knows or missing is written again.
//
// Every component of the CA reads and changes records through it, from any goroutine.
package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

// CertificatePrefix starts the keys of records that are only shown, and so are kept out of the journal.
const CertificatePrefix = "ca.cert."

// Store must be loaded before it is used. Without Conn and Signer it can only show what the journal has.
type Store struct {
	Conn   *bus.Conn
	Signer func() record.Signer
	Roster *roster.Roster

	journal         Journal
	recordListeners []func(key string, data []byte)

	rosterSeq atomic.Uint64 // of the last record that Follow has read there

	writers  keyLocks // spare a replica from racing with itself
	learners keyLocks // keep a key's versions in order, while others use the disk too

	mu        sync.Mutex
	known     recordTable
	doubtful  map[string]bool // JetStream may not have the known version
	unwritten map[string]bool // the journal lacks the known version

	newestVersion uint64 // of any key
}

// New returns an empty store.
func New(journal Journal, trust *identity.Trust) *Store {
	members := roster.New(trust)
	members.IsGivenVerified = true // by learn
	return &Store{
		Roster: members, journal: journal,
		known: recordTable{}, doubtful: map[string]bool{}, unwritten: map[string]bool{},
	}
}

// OnRecord has listener told of each new version of a private record, whichever replica wrote it. Call it before Load.
// Listeners run under the store's lock.
func (s *Store) OnRecord(listener func(key string, data []byte)) {
	s.recordListeners = append(s.recordListeners, listener)
}

// OnMember is OnRecord for the roster's members.
func (s *Store) OnMember(listener func(old, now record.Member)) {
	earlier := s.Roster.OnMember
	s.Roster.OnMember = func(old, now record.Member) {
		earlier(old, now)
		listener(old, now)
	}
}

type keyLocks [64]sync.Mutex

var lockSeed = maphash.MakeSeed()

func (l *keyLocks) lock(key string) (unlock func()) {
	mu := &l[maphash.String(lockSeed, key)%uint64(len(l))]
	mu.Lock()
	return mu.Unlock
}

// ErrUnchanged ends an update that has nothing to write.
var ErrUnchanged = errors.New("unchanged")

func streamOf(key string) bus.Stream {
	if strings.HasPrefix(key, "roster.") {
		return bus.RosterStream
	}
	return bus.PrivateStream
}

var errBehind = errors.New("JetStream holds an older version")

// learn takes in data if it is the newest version of key, and returns that.
func (s *Store) learn(key string, data []byte, journal bool) (storedRecord, error) {
	defer s.learners.lock(key)()
	old := s.newest(key)
	if len(data) > 0 && string(old.data.Bytes()) == string(data) {
		return old, nil
	}
	if len(data) == 0 {
		return old, errBehind
	}
	rec, err := record.Open[msgpack.RawMessage](s.Roster.Trust, key, data)
	if err != nil {
		return old, errors.Join(errBehind, err)
	}
	if rec.Version <= old.version {
		return old, errBehind
	}
	if rec.Gone {
		return storedRecord{}, s.drop(key, data)
	}
	var outvoted error
	if revoked, undone := undoesRevocation(key, old.data.Bytes(), data); undone {
		outvoted = errBehind
		rec.Version = NextVersion(rec.Version)
		data, err = record.Record[record.Member]{Key: key, Version: rec.Version, Value: revoked}.Sign(s.Signer())
		if err != nil {
			return old, err
		}
	}
	if journal && !strings.HasPrefix(key, CertificatePrefix) {
		// NATS has the change, and a full disk must not block a revocation. FlushJournal tries again, and reports it.
		_ = s.writeJournal(key, data)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	newest := storedRecord{rec.Version, record.Keep(data)}
	s.known.put(key, newest)
	s.newestVersion = max(s.newestVersion, rec.Version)
	return newest, errors.Join(err, s.tell(key, data), outvoted)
}

// tell passes a record on to those who follow it. The caller holds mu.
func (s *Store) tell(key string, data []byte) error {
	if streamOf(key) == bus.RosterStream {
		return s.Roster.Apply(key, data)
	}
	for _, listener := range s.recordListeners {
		listener(key, data)
	}
	return nil
}

// undoesRevocation reports a change by a replica from which NATS hid a
// revocation. The revocation then stands, under a higher version.
func undoesRevocation(key string, old, now []byte) (revoked record.Member, undone bool) {
	revoked = record.Unverified[record.Member](old)
	if revoked.State != record.Revoked || key != record.MemberKey(revoked.Name) {
		return revoked, false
	}
	next := record.Unverified[record.Member](now)
	return revoked, next.State != record.Revoked && !next.Enrolled.After(revoked.Enrolled)
}

// read returns the newest version of key, and the place that a write replaces.
func (s *Store) read(ctx context.Context, key string) (newest storedRecord, seq uint64, behind bool, err error) {
	last, err := s.Conn.Last(ctx, streamOf(key), bus.Record(key))
	if err != nil {
		return newest, 0, false, err
	}
	newest, err = s.learn(key, last.Data, true)
	behind = errors.Is(err, errBehind)
	if behind {
		err = nil
	}
	return newest, last.Seq, behind, err
}

func decode[T any](key string, c storedRecord) (record.Record[T], error) {
	if c.version == 0 {
		return record.Record[T]{Key: key}, nil
	}
	return record.Reopen[T](c.data.Bytes())
}

// Get returns the record under key. Its Version is 0 if there is none.
func Get[T any](ctx context.Context, s *Store, key string) (record.Record[T], error) {
	c, _, _, err := s.read(ctx, key)
	if err != nil {
		return record.Record[T]{}, err
	}
	return decode[T](key, c)
}

// Cached is Get without asking NATS, so it may lag behind another replica.
func Cached[T any](s *Store, key string) T {
	return record.Unverified[T](s.newest(key).data.Bytes()) // learn verified it
}

func (s *Store) newest(key string) storedRecord {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.known.get(key)
}

// Has reports whether data is the version of key that this replica knows.
func (s *Store) Has(key string, data []byte) bool {
	return bytes.Equal(s.newest(key).data.Bytes(), data)
}

// NewestChange is when the newest of all records was written.
func (s *Store) NewestChange() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return record.TimeOf(s.newestVersion)
}

// Keys returns those with a prefix, sorted.
func (s *Store) Keys(prefix string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.known.keys(prefix)
}

// replace looks what became of a write whose acknowledgement was lost. Applying its change again could spend a token twice.
func (s *Store) replace(ctx context.Context, key string, seq uint64, data []byte) error {
	err := s.Conn.Replace(ctx, bus.Record(key), seq, data)
	if !errors.Is(err, bus.ErrUnsure) {
		return err
	}
	last, readErr := s.Conn.Last(ctx, streamOf(key), bus.Record(key))
	if readErr == nil && bytes.Equal(last.Data, data) {
		return nil
	}
	return err
}

// NextVersion follows the clock, so that a CA restored from an old backup still
// writes versions that everybody takes.
func NextVersion(last uint64) uint64 { return max(last+1, uint64(time.Now().UnixMilli())) }

// Import takes in a record that was signed offline.
func (s *Store) Import(ctx context.Context, data []byte) error {
	key := record.Peek(data).Key
	if _, err := record.Open[msgpack.RawMessage](s.Roster.Trust, key, data); err != nil {
		return err
	}
	if _, err := s.learn(key, data, true); err != nil && !errors.Is(err, errBehind) {
		return err
	}
	return s.mend(ctx, key)
}

func (s *Store) mend(ctx context.Context, key string) error {
	c, seq, behind, err := s.read(ctx, key)
	if err != nil || !behind || c.version == 0 {
		return err
	}
	return s.replace(ctx, key, seq, c.data.Bytes())
}

// MendAll writes again whatever JetStream has lost or has wrong.
func (s *Store) MendAll(ctx context.Context) error {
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

func (s *Store) doubt(keys ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		if s.known.get(key).version > 0 {
			s.doubtful[key] = true
		}
	}
}

// Update applies change to the newest value under key, again if another replica wrote first. change may read other
// records, but not update any.
func Update[T any](ctx context.Context, s *Store, key string, change func(*T) error) (T, error) {
	defer s.writers.lock(key)()
	backoff := retry.Backoff{Min: time.Millisecond, Max: 100 * time.Millisecond}
	for range 200 {
		value, err := updateOnce(ctx, s, key, change)
		if !errors.Is(err, bus.ErrConflict) || ctx.Err() != nil {
			return value, err
		}
		backoff.Wait(ctx)
	}
	return *new(T), fmt.Errorf("record %.400q keeps changing", key)
}

func updateOnce[T any](ctx context.Context, s *Store, key string, change func(*T) error) (T, error) {
	newest, seq, _, err := s.read(ctx, key)
	if err != nil {
		return *new(T), err
	}
	rec, err := decode[T](key, newest)
	if err != nil {
		return rec.Value, err
	}
	err = change(&rec.Value)
	if errors.Is(err, ErrUnchanged) {
		return rec.Value, nil
	}
	if err != nil {
		return rec.Value, err
	}
	rec.Version = NextVersion(rec.Version)
	data, err := rec.Sign(s.Signer())
	if err != nil {
		return rec.Value, err
	}
	if err := s.replace(ctx, key, seq, data); err != nil {
		return rec.Value, err
	}
	_, err = s.learn(key, data, true)
	if errors.Is(err, errBehind) { // another replica has built on it already
		return rec.Value, nil
	}
	return rec.Value, err
}

// AwaitRoster returns once Roster has every change that any replica had made before the call. Follow must be running.
func (s *Store) AwaitRoster(ctx context.Context) error {
	last, err := s.Conn.Last(ctx, bus.RosterStream, bus.Roster(bus.Any))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	retry.Until(ctx, 10*time.Millisecond, func() bool { return s.rosterSeq.Load() >= last.Seq })
	if s.rosterSeq.Load() < last.Seq {
		return errors.New("this replica has yet to read the whole roster")
	}
	return nil
}

// Follow learns what other replicas write under prefix, until ctx ends.
func (s *Store) Follow(ctx context.Context, prefix string, caughtUp func(), problems *tally.Tally) {
	seen := map[string]bool{} // while catching up
	isLive := false
	each := func(m bus.Stored) {
		key := bus.KeyOf(m.Subject)
		_, err := s.learn(key, m.Data, true)
		if streamOf(prefix) == bus.RosterStream {
			s.rosterSeq.Store(m.Seq)
		}
		if errors.Is(err, errBehind) {
			s.doubt(key)
		} else if !isLive {
			seen[key] = true
		}
		if err != nil && err != errBehind { //nolint:errorlint // a bare errBehind is routine after two quick writes
			problems.Note("stored record not taken", err)
		}
	}
	live := func(now bool) {
		isLive = now
		if isLive {
			s.doubt(slices.DeleteFunc(s.Keys(prefix), func(key string) bool { return seen[key] })...)
			caughtUp()
		}
		seen = map[string]bool{} // a map that is cleared keeps its memory
	}
	s.Conn.Tail(ctx, bus.Reader{Stream: streamOf(prefix), Filter: bus.Record(prefix + ">"), Each: each, Live: live})
}
