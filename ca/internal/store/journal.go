package store

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// Journal is the directory with this replica's own copy of the records, a file for each. Backups are made of it, and
// a new or damaged NATS is filled from it.
type Journal string

// File returns the path of a record's file.
func (j Journal) File(key string) string {
	return filepath.Join(string(j), fmt.Sprintf("%x", sha256.Sum256([]byte(key))))
}

func (j Journal) write(key string, data []byte) error {
	if err := os.MkdirAll(string(j), 0o700); err != nil {
		return err
	}
	return statedir.Write(j.File(key), data, 0o600)
}

// ListFiles returns the paths of the finished files in dir, which need not exist.
func ListFiles(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var paths []string
	for _, entry := range entries {
		isScratch := strings.HasPrefix(entry.Name(), statedir.TempPrefix) || strings.HasSuffix(entry.Name(), ".lock")
		if entry.Type().IsRegular() && !isScratch {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, err
}

// Load reads the journal.
func (s *Store) Load(log *slog.Logger) error {
	paths, err := ListFiles(string(s.journal))
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err == nil && statedir.IsBlank(data) { // NATS has the record
			statedir.DropBlank(log, path)
			continue
		}
		if err == nil {
			err = s.LoadRecord(data)
		}
		if err != nil {
			return fault.New("restore that file from a backup, or delete it if NATS still has the CA's records", "%s: %w", path, err)
		}
	}
	return err
}

// LoadRecord takes in the content of one of a journal's files.
func (s *Store) LoadRecord(data []byte) error {
	_, err := s.learn(record.Peek(data).Key, data, false)
	return err
}

// writeJournal writes a record's file, and remembers a failure. The caller holds the key's lock in learners.
func (s *Store) writeJournal(key string, data []byte) error {
	err := s.journal.write(key, data)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.unwritten[key] = true
	} else {
		delete(s.unwritten, key)
	}
	return err
}

// FlushJournal writes the records that the disk has refused before.
func (s *Store) FlushJournal() error {
	s.mu.Lock()
	keys := slices.Collect(maps.Keys(s.unwritten))
	s.mu.Unlock()
	for i, key := range keys {
		unlock := s.learners.lock(key)
		var err error
		if data := s.newest(key).data.Bytes(); data != nil { // or it has been forgotten meanwhile
			err = s.writeJournal(key, data)
		}
		unlock()
		if err != nil {
			return fault.New("make room on the CA's disk", "the CA has yet to write %d change(s) to its journal: %w", len(keys)-i, err)
		}
	}
	return nil
}
