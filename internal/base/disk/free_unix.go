//go:build unix

package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// ownBlocks is the most that ext4 keeps for itself. It counts them as free, and not even root may use them.
const ownBlocks = 4096

// Free returns how many bytes this process can write to the file system of path.
func Free(path string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return 0, &os.PathError{Op: "statfs", Path: path, Err: err}
	}
	if stat.Files > 0 && stat.Ffree == 0 { // no file can be made
		return 0, nil
	}
	blocks := stat.Bavail
	if os.Geteuid() == 0 && stat.Bfree > ownBlocks {
		blocks = max(blocks, stat.Bfree-ownBlocks)
	}
	return int64(blocks) * int64(stat.Bsize), nil //nolint:unconvert // its type differs between systems
}
