package health

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
)

const cordonFile = "cordoned"

// Cordon makes the bridge in dir take no new requests, or take them again.
func Cordon(dir string, on bool) error {
	path := filepath.Join(dir, cordonFile)
	if on {
		return statedir.Write(path, nil, 0o600)
	}
	err := os.Remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// WatchCordon keeps the check Cordoned until ctx ends.
func (m *Monitor) WatchCordon(ctx context.Context, dir string) {
	cordoned := fault.New("`saltgate uncordon` ends that", "it is cordoned")
	retry.Every(ctx, 250*time.Millisecond, func() {
		_, err := os.Stat(filepath.Join(dir, cordonFile))
		if errors.Is(err, fs.ErrNotExist) {
			m.Set(Cordoned, nil)
		} else {
			m.Set(Cordoned, cordoned)
		}
	})
}
