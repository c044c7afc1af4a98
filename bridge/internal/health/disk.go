package health

import (
	"context"
	"time"

	"github.com/saltgate/saltgate/internal/base/disk"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
)

// minRoom covers the returns that are under way at once.
const minRoom = 16 << 20

// CheckRoom reports why a master with its cache in dir could not store size bytes more. Salt would answer that it has
// taken a return, and lose it.
func CheckRoom(dir string, size int) error {
	if disk.IsShort(dir, minRoom+int64(size)) {
		return fault.DiskFull.New("make room there; returns wait, or go to another master", "the disk of the master's cache, %s, is full", dir)
	}
	return nil
}

// WatchDisk keeps the Disk check set, until ctx ends.
func (m *Monitor) WatchDisk(ctx context.Context, cacheDir func() string) {
	retry.Every(ctx, time.Second, func() { m.Set(Disk, CheckRoom(cacheDir(), 0)) })
}
