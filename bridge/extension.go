package bridge

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/masterfs"
	"github.com/saltgate/saltgate/bridge/saltext"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
)

const restartNotice = "restart salt-master once, so that its runners keep Saltgate's additions after saltutil.sync_all"

func (b *bridge) extension() saltext.Master {
	return saltext.Master{ConfigDir: b.MasterConfig, Master: b.master.Config()}
}

// keepExtension looks again and again, since saltutil.sync_all removes modules, and operators edit module_dirs.
func (b *bridge) keepExtension(ctx context.Context) {
	var last string
	for b.keys.AwaitMaster(ctx) == nil && ctx.Err() == nil {
		extension := b.extension()
		err := errors.Join(extension.Install(b.ManageRunner), extension.CheckLoaded())
		var notice string
		switch {
		case err != nil:
			notice = fmt.Sprintf("%.300s", err)
		case extension.NeedsRestart():
			notice = restartNotice
		}
		if notice != last {
			last = notice
			b.note("cannot install the master's modules", err)
			b.health.update(func() { b.health.notice = notice })
		}
		retry.Sleep(ctx, time.Second)
	}
}

// presentFile lies in cachedir, where the runners read it.
const presentFile = "saltgate-present.json"

// roll is who is present, for the manage runner. Its age says whether the bridge runs.
type roll struct {
	statedir.Format
	Present map[string]string `json:"present"` // id to address
	Absent  []string          `json:"absent"`
}

// rollWriter writes only what has changed.
type rollWriter struct{ last *roll }

func (w *rollWriter) write(cacheDir string, r *roll) error {
	path := filepath.Join(cacheDir, presentFile)
	if r == w.last && masterfs.SetModTime(path, time.Now()) == nil {
		return nil
	}
	if err := masterfs.WriteJSON(path, r); err != nil {
		return err
	}
	w.last = r
	return nil
}

// expire says at once that the bridge has stopped. If it cannot, the roll ages.
func (w *rollWriter) expire(cacheDir string) {
	if w.last != nil {
		_ = masterfs.SetModTime(filepath.Join(cacheDir, presentFile), time.Unix(1, 0))
	}
}
