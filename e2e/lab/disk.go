package lab

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/saltgate/saltgate/internal/base/disk"
)

// Mount makes dir a small disk of its own. The test must have a mount namespace.
func (l *Lab) Mount(dir, size string) {
	l.Helper()
	l.Check(os.MkdirAll(dir, 0o700))
	l.Run("mount", "-t", "tmpfs", "-o", "mode=755,size="+size, "tmpfs", dir)
	l.Cleanup(func() { l.Try("umount", "--lazy", dir) })
}

// Fill leaves the disk of dir with no room, and returns the file that takes it up.
func (l *Lab) Fill(dir string) string {
	l.Helper()
	filler := filepath.Join(dir, "filler")
	l.Until(dir+" is full", func() error {
		free, err := disk.Free(dir)
		l.Check(err)
		size := free
		if info, err := os.Stat(filler); err == nil {
			size += info.Size()
		}
		l.Try("fallocate", "--length", fmt.Sprint(size), filler)
		return Unless(disk.IsShort(dir, 1), "it has %d bytes free", free)
	})
	return filler
}
