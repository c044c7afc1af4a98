package saltext

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
)

const restartNotice = "restart salt-master and salt-api once, so that this master shares jobs, events and tokens with the others"

// Installer keeps the modules in place while a bridge runs. Its exported fields are set before Run.
type Installer struct {
	Master      func() Master
	AwaitMaster func(context.Context) error // returns once this bridge, and no other, serves the master
	WithManage  bool
	Tally       *tally.Tally

	isRemoved atomic.Bool

	mu     sync.Mutex
	notice string
}

// IsRemoved reports whether an operator has taken the modules away. The daemon has them until its restart.
func (i *Installer) IsRemoved() bool { return i.isRemoved.Load() }

// CheckRemoved brings IsRemoved up to date, which Run does only once a second.
func (i *Installer) CheckRemoved() { i.isRemoved.Store(i.Master().IsRemoved()) }

// Notice returns what an operator should do, or "".
func (i *Installer) Notice() string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.notice
}

// Run looks again and again, since saltutil.sync_all removes modules, and operators edit module_dirs.
func (i *Installer) Run(ctx context.Context) {
	retry.Every(ctx, time.Second, func() {
		if err := i.AwaitMaster(ctx); err == nil {
			i.install(ctx)
		}
	})
}

func (i *Installer) install(ctx context.Context) {
	i.CheckRemoved()
	m := i.Master()
	err := errors.Join(m.Install(i.WithManage), m.CheckLoaded())
	var notice string
	switch {
	case err != nil:
		notice = fmt.Sprintf("%.300s", err)
	case m.NeedsRestart():
		notice = restartNotice
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if notice != i.notice {
		i.notice = notice
		i.Tally.NoteError(ctx, "cannot install the master's modules", err)
	}
}
