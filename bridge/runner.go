package bridge

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/saltgate/saltgate/internal/fault"
	"github.com/saltgate/saltgate/internal/retry"
	"github.com/saltgate/saltgate/internal/statedir"
)

//go:embed manage.py
var manageRunner []byte

const (
	presentFile = "saltgate-present.json" // in cachedir, where manage.py reads it
	runnerMark  = "Installed by `saltgate bridge --manage-runner`"
)

// keepRunner looks again and again, since saltutil.sync_runners removes what it
// did not put there.
func (b *bridge) keepRunner(ctx context.Context) {
	if !b.ManageRunner {
		b.note("cannot remove the manage runner", removeRunner(b.master.Config().RunnerDir))
		return
	}
	var said string
	retry.Every(ctx, time.Second, func() {
		err := installRunner(b.master.Config().RunnerDir)
		if err == nil {
			said = ""
		} else if err.Error() != said {
			said = err.Error()
			b.note("cannot install the manage runner", fault.WithHint(err, userHint))
		}
	})
}

func installRunner(dir string) error {
	path := filepath.Join(dir, "manage.py")
	switch old, err := os.ReadFile(path); {
	case bytes.Equal(old, manageRunner):
		return nil
	case err != nil && !errors.Is(err, fs.ErrNotExist): // it may be somebody else's
		return err
	case err == nil && !bytes.Contains(old, []byte(runnerMark)):
		return fault.New("remove it, or leave --manage-runner out", "%s is somebody else's", path)
	}
	if err := makeDirAsParent(dir); err != nil {
		return err
	}
	return statedir.Write(path, manageRunner, 0o644)
}

func removeRunner(dir string) error {
	path := filepath.Join(dir, "manage.py")
	if old, _ := os.ReadFile(path); bytes.Contains(old, []byte(runnerMark)) {
		return os.Remove(path)
	}
	return nil
}

// makeDirAsParent leaves a master that is not root able to sync its own modules.
func makeDirAsParent(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDirAsParent(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o750); err != nil {
		return err
	}
	return ownAsParent(dir)
}

// roll is who is present, for manage.py. Its age says whether the bridge runs.
type roll struct {
	statedir.Format
	Present map[string]string `json:"present"` // id to address
	Absent  []string          `json:"absent"`
}

// expireRoll says at once that the bridge has stopped.
func expireRoll(cacheDir string) error {
	if err := os.Chtimes(filepath.Join(cacheDir, presentFile), time.Time{}, time.Unix(1, 0)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// rollWriter writes only what has changed.
type rollWriter struct{ last *roll }

func (w *rollWriter) write(cacheDir string, r *roll) error {
	path := filepath.Join(cacheDir, presentFile)
	if r == w.last && os.Chtimes(path, time.Time{}, time.Now()) == nil {
		return nil
	}
	text, err := json.Marshal(r)
	if err == nil {
		err = statedir.Write(path, text, 0o600)
	}
	if err != nil {
		return err
	}
	w.last = r
	return ownAsParent(path)
}
