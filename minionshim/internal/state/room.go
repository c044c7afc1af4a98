package state

import (
	"path/filepath"

	"github.com/saltgate/saltgate/internal/base/disk"
)

const (
	reserveFile = "reserve"
	reserveSize = 2 << 20
	// oneJob is room for a job's line in the journal, and for the files that Salt writes before it runs it.
	oneJob = 64 << 10
)

func reserve(dir string) disk.Reserve {
	return disk.Reserve{Path: filepath.Join(dir, reserveFile), Size: reserveSize}
}

// FillReserve keeps room back for when the disk is full, as the job that empties it must still run.
func FillReserve(dir string) error { return reserve(dir).Fill() }

// IsFull reports whether the disk has no room for a job.
func IsFull(dir string) bool { return disk.IsShort(dir, oneJob) }

// MakeRoom gives up a part of the reserve if the disk is full.
func MakeRoom(dir string) {
	if IsFull(dir) {
		ReleaseRoom(dir)
	}
}

// ReleaseRoom gives up a part of the reserve. A write can fail on a disk that seems to have room, as under a quota.
func ReleaseRoom(dir string) { reserve(dir).Release(oneJob) }
