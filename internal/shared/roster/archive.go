package roster

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/base/shrink"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

const (
	archiveFile = "roster.log"
	// maxRecord is the most that NATS carries.
	maxRecord = 1 << 20
	// slack is how many outdated records a file may have, beyond as many as it has current ones.
	slack = 1000
	// keepMissing is how old a record must be to count as forgotten if NATS lacks it. A restore may need a younger one.
	keepMissing = 90 * 24 * time.Hour
)

// Archive is a gateway's or a bridge's copy of the signed records on disk, from which a restored CA learns them back.
// It admits nobody: only what NATS has does that.
//
// The file is a sequence of MessagePack byte strings. A later record replaces an earlier one of its key.
type Archive struct {
	path string

	file   sync.Mutex // is taken before mu, which is never held while the disk is waited for
	stored int        // records in the file

	mu       sync.Mutex
	versions shrink.Map[string, uint64]
	unsaved  map[string][]byte
	isStale  bool // the file must be written anew, as when it ends in a part of a record
}

// OpenArchive reads the one in dir. What follows a damaged record is lost, and NATS has it.
func OpenArchive(dir string) *Archive {
	a := &Archive{path: filepath.Join(dir, archiveFile), unsaved: map[string][]byte{}}
	err := a.each(func(data []byte) error {
		a.stored++
		a.note(record.Peek(data))
		return nil
	})
	a.isStale = err != nil
	return a
}

// note reports whether a record is news.
func (a *Archive) note(head record.Head) bool {
	if head.Version <= a.versions.Get(head.Key) {
		return false
	}
	a.versions.Put(head.Key, head.Version)
	if head.Gone {
		a.versions.Delete(head.Key, shrink.Same)
	}
	return true
}

// version returns that of the record under key, or 0.
func (a *Archive) version(key string) uint64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.versions.Get(key)
}

// add takes a record that has been verified.
func (a *Archive) add(data []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	head := record.Peek(data)
	isNews := a.note(head)
	switch {
	case isNews && head.Gone && a.isStale:
		delete(a.unsaved, head.Key)
	case isNews:
		a.unsaved[head.Key] = data
	}
}

// sweep drops the old records whose keys are no longer stored.
func (a *Archive) sweep(stored map[string]bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for key, version := range a.versions.All() {
		if !stored[key] && time.Since(record.TimeOf(version)) > keepMissing {
			a.versions.Delete(key, shrink.Same)
			a.isStale = true
		}
	}
}

func (a *Archive) each(visit func(data []byte) error) error {
	file, err := os.Open(a.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	reader := bufio.NewReader(file)
	for {
		if _, err := reader.Peek(1); errors.Is(err, io.EOF) {
			return nil
		}
		packed, err := pack.Read(reader, maxRecord)
		if err != nil {
			return err
		}
		data, err := pack.Decode[[]byte](packed)
		if err != nil {
			return err
		}
		if err := visit(data); err != nil {
			return err
		}
	}
}

// eachCurrent passes over the records that have been replaced. The caller holds file.
func (a *Archive) eachCurrent(visit func(head record.Head, data []byte)) {
	a.mu.Lock()
	versions, unsaved := maps.Collect(a.versions.All()), maps.Clone(a.unsaved)
	a.mu.Unlock()
	visitCurrent := func(data []byte) error {
		if head := record.Peek(data); head.Version > 0 && head.Version == versions[head.Key] {
			delete(versions, head.Key) // a record may be in the file twice
			visit(head, data)
		}
		return nil
	}
	_ = a.each(visitCurrent) // the end may be torn
	for _, data := range unsaved {
		_ = visitCurrent(data)
	}
}

// Select returns the current records whose version is wanted.
func (a *Archive) Select(isWanted func(version uint64) bool) (records [][]byte) {
	a.file.Lock()
	defer a.file.Unlock()
	a.eachCurrent(func(head record.Head, data []byte) {
		if isWanted(head.Version) {
			records = append(records, data)
		}
	})
	return records
}

// Save returns once all records are on disk.
func (a *Archive) Save() error {
	a.file.Lock()
	defer a.file.Unlock()
	a.mu.Lock()
	saving := maps.Clone(a.unsaved)
	needsRewrite := a.isStale || a.stored+len(saving) > 2*a.versions.Len()+slack
	a.isStale = false
	a.mu.Unlock()

	var err error
	switch {
	case needsRewrite:
		err = a.rewrite()
	case len(saving) > 0:
		err = a.append(saving)
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	if err != nil {
		a.isStale = true
		return err
	}
	later := map[string][]byte{} // a new map, as an old one never shrinks
	for key, data := range a.unsaved {
		if !bytes.Equal(data, saving[key]) {
			later[key] = data
		}
	}
	a.unsaved = later
	return nil
}

func (a *Archive) append(records map[string][]byte) error {
	file, err := os.OpenFile(a.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	writer := bufio.NewWriter(file)
	encoder := msgpack.NewEncoder(writer)
	for _, data := range records {
		_ = encoder.EncodeBytes(data) // Flush reports it
	}
	a.stored += len(records)
	return errors.Join(writer.Flush(), file.Sync(), file.Close())
}

func (a *Archive) rewrite() error {
	count := 0
	err := statedir.WriteFrom(a.path, 0o600, func(file io.Writer) error {
		writer := bufio.NewWriter(file)
		encoder := msgpack.NewEncoder(writer)
		a.eachCurrent(func(_ record.Head, data []byte) {
			count++
			_ = encoder.EncodeBytes(data) // Flush reports it
		})
		return writer.Flush()
	})
	if err == nil {
		a.stored = count
	}
	return err
}
