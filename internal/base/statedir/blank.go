package statedir

import (
	"bytes"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
)

// A disk that acknowledges a flush too early can leave a new file empty, or full of zeros, after a power cut.

// spareDir holds an older copy of each file that could not be fetched again.
const spareDir = "spare"

// IsBlank reports whether data is what a power cut leaves of a file.
func IsBlank(data []byte) bool { return len(bytes.TrimLeft(data, "\x00")) == 0 }

// DropBlank removes those of the files that are blank. It is for files that are fetched or built again when they are missing.
func DropBlank(log *slog.Logger, paths ...string) {
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err == nil && IsBlank(data) {
			log.Warn("an empty state file is made anew", "file", path)
			_ = os.Remove(path) // or its reader says what is wrong
		}
	}
}

// KeepSpares puts the spare copy in the place of each named file of dir that is blank, and copies the others.
// A file that is missing was removed on purpose, and so is its copy.
func KeepSpares(log *slog.Logger, dir string, names ...string) {
	for _, name := range names {
		path := filepath.Join(dir, name)
		if err := keepSpare(log, path, filepath.Join(dir, spareDir, filepath.Base(name))); err != nil {
			log.Debug("no spare copy is kept", "file", path, "error", err)
		}
	}
}

func keepSpare(log *slog.Logger, path, sparePath string) error {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return os.RemoveAll(sparePath)
	}
	if err != nil {
		return err
	}
	spare, _ := os.ReadFile(sparePath) // there is none at first
	switch {
	case IsBlank(data) && !IsBlank(spare):
		log.Warn("an empty state file is put back from its spare copy", "file", path)
		return Write(path, spare, 0o600)
	case IsBlank(data), bytes.Equal(data, spare):
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(sparePath), 0o700); err != nil {
		return err
	}
	return Write(sparePath, data, 0o600)
}

// RemoveSpares deletes the copies in dir.
func RemoveSpares(dir string) error { return os.RemoveAll(filepath.Join(dir, spareDir)) }
