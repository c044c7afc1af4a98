package backup

import (
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/saltgate/saltgate/ca"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/shared/metrics"
)

// nameLayout is a time.Format layout. Files with any other name are left alone.
const nameLayout = "saltgate-20060102T150405Z.tar.gz"

// Schedule takes backups while the CA runs. With no Dir it takes none.
type Schedule struct {
	Dir        string
	Every      time.Duration
	Keep       int
	Recipients []string
}

// Check reports what is wrong with the settings, and touches nothing.
func (s Schedule) Check() error {
	switch {
	case s.Dir == "" && len(s.Recipients) > 0:
		return fault.New("pass --backup-dir too", "--backup-encrypt-to takes no backups by itself")
	case s.Every < time.Second || s.Keep < 1:
		return fault.New("pass other values", "--backup-every must be at least 1s, and --backup-keep at least 1")
	}
	return nil
}

// Run goes by the files that are there, so that a restart neither skips a backup nor adds one. It ends with ctx.
func (s Schedule) Run(ctx context.Context, d ca.Dir, meters metrics.Part, log *slog.Logger) {
	if s.Dir == "" {
		return
	}
	meters.Gauge("backup_timestamp_seconds", "When the newest scheduled backup was taken.", func() float64 {
		_, newest := s.list()
		return max(metrics.Time(newest), 0)
	})
	retry.Every(ctx, min(s.Every, time.Minute), func() {
		if _, newest := s.list(); time.Since(newest).Abs() < s.Every {
			return
		}
		path, err := s.take(d)
		if err != nil {
			log.Error("cannot take a backup", fault.Attr(fault.WithHint(err, "check that the CA may write to --backup-dir, and that it has room")))
			return
		}
		log.Info("backup taken", "file", path)
	})
}

// list returns the backups' paths, oldest first, and the time of the last.
func (s Schedule) list() (paths []string, newest time.Time) {
	entries, _ := os.ReadDir(s.Dir) // the first backup makes it
	for _, entry := range entries {
		if taken, err := time.Parse(nameLayout, strings.TrimSuffix(entry.Name(), ".age")); err == nil {
			paths, newest = append(paths, filepath.Join(s.Dir, entry.Name())), taken
		}
	}
	return paths, newest
}

func (s Schedule) take(d ca.Dir) (path string, err error) {
	path = filepath.Join(s.Dir, time.Now().UTC().Format(nameLayout))
	if len(s.Recipients) > 0 {
		path += ".age"
	}
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return path, err
	}
	if err := statedir.WriteFrom(path, 0o600, func(w io.Writer) error { return Write(w, d, s.Recipients, nil) }); err != nil {
		return path, err
	}
	paths, _ := s.list()
	for _, old := range paths[:max(0, len(paths)-s.Keep)] {
		if err := os.Remove(old); err != nil {
			return path, err
		}
	}
	return path, nil
}
