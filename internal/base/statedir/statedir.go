// Package statedir keeps files that must survive a crash whole.
package statedir

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// TempPrefix starts the name of a file that is still being written.
const TempPrefix = ".saltgate-"

// Write replaces path with data, so that a reader or a crash finds the old
// content or the new. It returns once the new is on disk.
func Write(path string, data []byte, mode fs.FileMode) error {
	return WriteFrom(path, mode, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// WriteFrom is Write for content that is too large to hold in memory.
func WriteFrom(path string, mode fs.FileMode, write func(io.Writer) error) error {
	dir := filepath.Dir(path)
	f, err := os.CreateTemp(dir, TempPrefix)
	if err != nil {
		return err
	}
	err = errors.Join(write(f), f.Chmod(mode), f.Sync(), f.Close())
	if err == nil {
		err = Rename(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name())
		return err
	}
	return Sync(dir)
}

// Sync makes the creations and removals in dir last.
func Sync(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // NTFS journals names, and a directory cannot be flushed
	}
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

// Format is embedded in every JSON state file, so that a program refuses what
// a later release wrote rather than misread it.
type Format struct {
	Version int `json:"version"`
}

// Current is the format that this release writes.
var Current = Format{Version: 1}

// WriteJSON stores v, which embeds Format, for its owner's eyes only.
func WriteJSON[T any](path string, v T) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	return Write(path, append(data, '\n'), 0o600)
}

// ReadJSON reads what WriteJSON stored.
func ReadJSON[T any](path string) (v T, err error) {
	data, err := Read(path)
	if err != nil {
		return v, err
	}
	return ParseJSON[T](path, data)
}

// ParseJSON is ReadJSON for a file that has been read.
func ParseJSON[T any](path string, data []byte) (v T, err error) {
	var format Format
	err = json.Unmarshal(data, &format)
	if err == nil {
		if format.Version > Current.Version {
			return v, fault.New("run the release that wrote it, or a later one", "%s has format version %d", path, format.Version)
		}
		err = json.Unmarshal(data, &v)
	}
	if err != nil {
		return v, fault.New("restore it from a backup", "%s is damaged: %w", path, err)
	}
	return v, nil
}

// Make creates dir for secrets. Modes mean nothing on Windows, so there it is closed to
// all but administrators, with whatever it holds.
func Make(dir string) error {
	return fault.WithHint(makePrivate(dir), "run this as root, or pass a --dir that this user may write to")
}

// Claim creates dir and takes it for this process, until release or exit.
func Claim(dir string) (release func(), err error) {
	if err := Make(dir); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, "run.lock"))
	// Claimed holds the lock for an instant.
	ctx, cancel := context.WithTimeout(context.Background(), time.Second/2)
	defer cancel()
	ok, err := lock.TryLockContext(ctx, 20*time.Millisecond)
	if err != nil && ctx.Err() == nil {
		return nil, err
	}
	if !ok {
		return nil, fault.New("stop it, or give this one a --dir of its own", "another process is running on %s", dir)
	}
	return func() { lock.Close() }, nil
}

// Claimed reports whether a process is running on dir.
func Claimed(dir string) bool {
	lock := flock.New(filepath.Join(dir, "run.lock"))
	defer lock.Close()
	free, err := lock.TryRLock()
	return err == nil && !free
}

// Sweep removes the unfinished files that a crash left in dir a while ago.
func Sweep(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasPrefix(entry.Name(), TempPrefix) && time.Since(info.ModTime()) > time.Minute {
			_ = os.Remove(filepath.Join(dir, entry.Name())) // it only wastes space
		}
	}
}

// Lock waits for, and takes, the lock called name in dir.
func Lock(ctx context.Context, dir, name string) (release func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	lock := flock.New(filepath.Join(dir, name+".lock"))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return nil, fmt.Errorf("lock %s: %w", lock.Path(), err)
	}
	return func() { lock.Close() }, nil
}
