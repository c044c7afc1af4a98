// Package disk says how much room a file system has, and keeps some of it back for when it is full.
//
// It keeps no state in memory, and any goroutine may call it.
package disk

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
)

// IsShort reports whether the file system of dir is known to have less than size bytes free.
func IsShort(dir string, size int64) bool {
	free, err := Free(dir)
	return err == nil && free < size
}

// Reserve is a file that only takes up room.
type Reserve struct {
	Path string
	Size int64
}

// Fill brings the file to its size, if the disk has plenty of room.
func (r Reserve) Fill() error {
	file, err := os.OpenFile(r.Path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err == nil && info.Size() < r.Size && !IsShort(r.Path, 4*r.Size) {
		_, err = io.CopyN(file, rand.Reader, r.Size-info.Size()) // a file system may compress zeros away
	}
	return errors.Join(err, file.Close())
}

// Release gives up size bytes, or all that are left. Whatever has filled the disk may take them at once, so a caller
// asks for what it needs, just before it does.
func (r Reserve) Release(size int64) {
	if info, err := os.Stat(r.Path); err == nil {
		_ = os.Truncate(r.Path, max(0, info.Size()-size)) // the caller's write then fails, and says why
	}
}
