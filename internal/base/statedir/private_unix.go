//go:build !windows

package statedir

import (
	"os"
	"syscall"

	"github.com/saltgate/saltgate/internal/base/fault"
)

func makePrivate(dir string) error { return os.MkdirAll(dir, 0o700) }

// CheckOwner refuses another user's directory, who could not read what this one writes.
func CheckOwner(dir string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && int(stat.Uid) != os.Geteuid() {
		return fault.New(
			"run this as that user, with `runuser -u` or `sudo -u`",
			"%s belongs to user %d, who could not read the new files",
			dir, stat.Uid,
		)
	}
	return nil
}
