// Package masterfs reads and writes files in a salt-master's directories.
//
// Salt's packages run the master as the user salt, and the bridge usually runs as
// root. So whatever this package creates belongs to the owner of the directory that
// holds it, and no link that this user has made can lead root to a place where the
// user could not write.
//
// Every component of the bridge that touches the master's disk calls it in place of
// package os. It keeps no state, and its functions may run concurrently.
package masterfs

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/saltgate/saltgate/internal/base/statedir"
)

// maxFile bounds what ReadFile takes into memory.
const maxFile = 256 << 20

// ReadFile returns the content of a regular file.
func ReadFile(path string) (data []byte, err error) {
	err = inParent(path, func(dir *os.Root, name string) error {
		file, info, err := open(dir, name)
		if err != nil {
			return err
		}
		defer file.Close()
		if !info.Mode().IsRegular() || info.Size() > maxFile {
			return fmt.Errorf("not a regular file of at most %d MiB", maxFile>>20)
		}
		data, err = io.ReadAll(io.LimitReader(file, maxFile))
		return err
	})
	return data, err
}

// WriteFile replaces path with data, so that a reader or a crash finds the old
// content or the new. It returns once the new content is on disk.
func WriteFile(path string, data []byte, mode fs.FileMode) error {
	return inParent(path, func(dir *os.Root, name string) error {
		temp := statedir.TempPrefix + rand.Text()
		defer dir.Remove(temp) //nolint:errcheck // It is gone after a successful rename.
		if err := create(dir, temp, data, mode); err != nil {
			return err
		}
		if err := flush(dir, temp); err != nil {
			return err
		}
		if err := dir.Rename(temp, name); err != nil {
			return err
		}
		return flush(dir, ".")
	})
}

// CreateFile makes a new file, and fails with fs.ErrExist if the name is taken. A
// reader never sees a part of data. It does not wait for the disk, so a power cut
// can lose the file or leave it empty.
func CreateFile(path string, data []byte, mode fs.FileMode) error {
	return inParent(path, func(dir *os.Root, name string) error {
		temp := statedir.TempPrefix + rand.Text()
		defer dir.Remove(temp) //nolint:errcheck // Salt ignores a name that starts with a dot.
		if err := create(dir, temp, data, mode); err != nil {
			return err
		}
		return dir.Link(temp, name)
	})
}

// Link gives the file at from a second name. It fails with fs.ErrExist if that is taken.
func Link(from, to string) error { return inParents(from, to, linkAt) }

// Rename moves a file, and replaces any that is at to.
func Rename(from, to string) error { return inParents(from, to, renameAt) }

func inParents(from, to string, do func(fromDir *os.File, from string, toDir *os.File, to string) error) error {
	return inParent(from, func(fromRoot *os.Root, fromName string) error {
		fromDir, err := fromRoot.Open(".")
		if err != nil {
			return err
		}
		defer fromDir.Close()
		return inParent(to, func(toRoot *os.Root, toName string) error {
			toDir, err := toRoot.Open(".")
			if err != nil {
				return err
			}
			defer toDir.Close()
			return do(fromDir, fromName, toDir, toName)
		})
	})
}

// MkdirAll makes a directory and any missing parents.
func MkdirAll(path string, mode fs.FileMode) error {
	info, err := os.Stat(path)
	if err == nil && !info.IsDir() {
		return fmt.Errorf("%s: %w", path, syscall.ENOTDIR)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MkdirAll(filepath.Dir(path), mode); err != nil {
		return err
	}
	return inParent(path, func(dir *os.Root, name string) error {
		err := dir.Mkdir(name, mode)
		if errors.Is(err, fs.ErrExist) {
			return nil
		}
		if err != nil {
			return err
		}
		return own(dir, name)
	})
}

// Remove removes a file, a link or an empty directory. One that is missing is no error.
func Remove(path string) error {
	return ignoreMissing(inParent(path, (*os.Root).Remove))
}

// RemoveAll removes path and all that it holds. One that is missing is no error.
func RemoveAll(path string) error {
	return ignoreMissing(inParent(path, (*os.Root).RemoveAll))
}

// SetModTime sets the time at which a file was last changed.
func SetModTime(path string, modified time.Time) error {
	return inParent(path, func(dir *os.Root, name string) error {
		return dir.Chtimes(name, time.Time{}, modified)
	})
}

// Own gives an existing file or directory to the owner of the directory that holds
// it. It is for what an earlier release left as root's.
func Own(path string) error {
	return inParent(path, own)
}

// Sync returns once the names that were made or removed in a directory are on disk.
func Sync(dir string) error {
	return inParent(filepath.Join(dir, "any"), func(root *os.Root, _ string) error { return flush(root, ".") })
}

// ErrLocked says that another holder has a lock.
var ErrLocked = errors.New("it is locked")

// Lock takes the lock on a file, which it makes if need be, until the result is closed.
func Lock(path string) (io.Closer, error) {
	if err := CreateFile(path, nil, 0o600); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	var held io.Closer
	err := inParent(path, func(dir *os.Root, name string) error {
		// NFS locks only a file that is open for writing.
		file, err := dir.OpenFile(name, os.O_RDWR|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		if err := tryLock(file); err != nil {
			file.Close()
			return err
		}
		held = file
		return nil
	})
	return held, err
}

// inParent calls do with the directory that holds path, and puts path in any error.
func inParent(path string, do func(dir *os.Root, name string) error) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	dir, err := openDir(filepath.Dir(path))
	if err == nil {
		defer dir.Close()
		err = do(dir, filepath.Base(path))
	}
	if err == nil {
		return nil
	}
	if relative, ok := errors.AsType[*fs.PathError](err); ok {
		err = relative.Err
	}
	return fmt.Errorf("%s: %w", path, err)
}

// open does not wait for a writer if name is a pipe.
func open(dir *os.Root, name string) (*os.File, fs.FileInfo, error) {
	file, err := dir.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

func create(dir *os.Root, name string, data []byte, mode fs.FileMode) error {
	file, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Chmod(mode), chownLike(file, dir), file.Close())
}

func own(dir *os.Root, name string) error {
	file, _, err := open(dir, name)
	if err != nil {
		return err
	}
	defer file.Close()
	return chownLike(file, dir)
}

func flush(dir *os.Root, name string) error {
	file, _, err := open(dir, name)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
