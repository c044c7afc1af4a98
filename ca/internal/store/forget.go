package store

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// Forget deletes the record under key, if isDue says so of its newest version, and reports whether it has.
//
// A deletion cannot be signed, so the record is first written once more, marked as gone. Nothing then bars an older
// version from coming back, so isDue must hold only once that could do no harm.
func Forget[T any](ctx context.Context, s *Store, key string, isDue func(record.Record[T]) bool) (bool, error) {
	defer s.writers.lock(key)()
	newest, seq, _, err := s.read(ctx, key)
	if err != nil || newest.version == 0 {
		return false, err
	}
	rec, err := decode[T](key, newest)
	if err != nil || !isDue(rec) {
		return false, err
	}
	rec.Version, rec.Gone = NextVersion(rec.Version), true
	data, err := rec.Sign(s.Signer())
	if err != nil {
		return false, err
	}
	err = s.Conn.ReplaceBriefly(ctx, bus.Record(key), seq, data)
	if errors.Is(err, bus.ErrConflict) { // another replica has forgotten or changed it
		return false, nil
	}
	if err != nil {
		return false, err
	}
	_, err = s.learn(key, data, true)
	return true, err
}

// ForgetAll is Forget for each key with a prefix.
func ForgetAll[T any](ctx context.Context, s *Store, prefix string, isDue func(record.Record[T]) bool) error {
	for _, key := range s.Keys(prefix) {
		known := s.newest(key)
		if !isDue(record.Record[T]{Key: key, Version: known.version, Value: record.Unverified[T](known.data.Bytes())}) {
			continue
		}
		if _, err := Forget(ctx, s, key, isDue); err != nil {
			return err
		}
	}
	return nil
}

// drop takes in a key's last record. The caller holds the key's lock in learners.
func (s *Store) drop(key string, last []byte) error {
	if s.newest(key).version == 0 {
		return nil
	}
	if err := os.Remove(s.journal.File(key)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.known.remove(key)
	delete(s.doubtful, key)
	delete(s.unwritten, key)
	return s.tell(key, last)
}
