//go:build !windows

package service

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
)

// Native returns this system's.
func Native() Service {
	if runtime.GOOS == "darwin" {
		return Service{launchd{"/"}}
	}
	return Service{systemd{"/"}}
}

// Run runs part, and tells systemd, if that started it, when it is ready and when it stops.
func Run(ctx context.Context, part func(ctx context.Context, ready func()) error) error {
	tell := func(state string) func() {
		return func() { _, _ = daemon.SdNotify(false, state) } // systemd reports a word that does not come
	}
	defer context.AfterFunc(ctx, tell(daemon.SdNotifyStopping))()
	return part(ctx, sync.OnceFunc(tell(daemon.SdNotifyReady)))
}

// checkRoot passes for a test's own root directory.
func checkRoot(root string) error {
	if root == "/" && os.Geteuid() != 0 {
		return fault.New(adminHint, "only root can install a service")
	}
	return nil
}

func write(path, text string) error {
	return fault.WithHint(cmp.Or(makeParent(path), statedir.Write(path, []byte(text), 0o644)), adminHint)
}

func execute(ctx context.Context, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if out, err := exec.CommandContext(ctx, args[0], args[1:]...).CombinedOutput(); err != nil {
		return fault.New(adminHint+"; if you did, see the service's log", "%s: %w: %.400s", strings.Join(args, " "), err, bytes.TrimSpace(out))
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
