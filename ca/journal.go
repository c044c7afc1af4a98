package ca

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
)

// The journal is this replica's own copy of the records, a file for each. Backups
// are made of it, and a new or damaged NATS is filled from it.

func (d Dir) journalFile(key string) string {
	return filepath.Join(d.file(journalDir), fmt.Sprintf("%x", sha256.Sum256([]byte(key))))
}

func (d Dir) writeJournal(key string, data []byte) error {
	if err := os.MkdirAll(d.file(journalDir), 0o700); err != nil {
		return err
	}
	return statedir.Write(d.journalFile(key), data, 0o600)
}

// journal writes a record's file, and remembers a failure. The caller holds the key's lock in learners.
func (s *store) journal(key string, data []byte) error {
	err := s.dir.writeJournal(key, data)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.unwritten[key] = true
	} else {
		delete(s.unwritten, key)
	}
	return err
}

// flushJournal writes the records that the disk has refused before.
func (s *store) flushJournal() error {
	s.mu.Lock()
	keys := slices.Collect(maps.Keys(s.unwritten))
	s.mu.Unlock()
	for i, key := range keys {
		unlock := s.learners.lock(key)
		err := s.journal(key, s.newest(key).data)
		unlock()
		if err != nil {
			return fault.New("make room on the CA's disk", "the CA has yet to write %d change(s) to its journal: %w", len(keys)-i, err)
		}
	}
	return nil
}

func (s *server) flushJournal(context.Context, *call, caapi.None) (caapi.None, error) {
	return caapi.None{}, refused(s.store.flushJournal())
}

// list returns the paths of the finished files in one of d's directories.
func (d Dir) list(name string) ([]string, error) {
	entries, err := os.ReadDir(d.file(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var paths []string
	for _, entry := range entries {
		if entry.Type().IsRegular() && !strings.HasPrefix(entry.Name(), statedir.TempPrefix) && !strings.HasSuffix(entry.Name(), ".lock") {
			paths = append(paths, filepath.Join(d.file(name), entry.Name()))
		}
	}
	return paths, err
}

// letter is what an offline command leaves in the inbox for the running CA.
type letter struct {
	statedir.Format
	Records [][]byte          `json:"records"`
	Audit   caapi.AuditRecord `json:"audit"`
}

const offline = "offline command"

func (d Dir) post(l letter) error {
	if err := os.MkdirAll(d.file(inboxDir), 0o700); err != nil {
		return err
	}
	l.Format = statedir.Current
	return statedir.WriteJSON(filepath.Join(d.file(inboxDir), fmt.Sprintf("%d-%d.json", time.Now().UnixNano(), os.Getpid())), l)
}

// readInbox takes in what offline commands have done.
func (s *server) readInbox(ctx context.Context) error {
	paths, err := s.Dir.list(inboxDir)
	for _, path := range paths {
		l, err := statedir.ReadJSON[letter](path)
		for _, data := range l.Records {
			if err == nil {
				err = s.store.adopt(ctx, data)
			}
		}
		if err == nil {
			err = s.store.flushJournal() // or a backup would lack what the inbox no longer has
		}
		if err == nil {
			err = s.audit(ctx, l.Audit)
		}
		if err == nil {
			err = os.Remove(path)
		}
		if err != nil {
			s.tally.Note("cannot take in an offline change", err, "file", path)
		}
	}
	return err
}
