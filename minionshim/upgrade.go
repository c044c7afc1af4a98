package minionshim

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/minionshim/internal/upgrade"
)

const (
	// DefaultUpgradeDeadline ends a bad upgrade before the jobs that wait meanwhile expire.
	DefaultUpgradeDeadline = 45 * time.Second

	// restartTime is for a shim to stop, or to start and be found by its minion.
	restartTime = 30 * time.Second
	statusEvery = 100 * time.Millisecond
)

// ErrUnguarded means that no shim is running that could watch over an upgrade.
var ErrUnguarded = errors.New("no running shim can watch over an upgrade")

// Guard runs serve, which calls Run on dir, and carries out that shim's upgrades.
func Guard(ctx context.Context, dir string, started func(), serve func(context.Context) error) error {
	check := func(needsMinion bool) error { return checkServes(dir, needsMinion) }
	return upgrade.Guard{Dir: dir, Serve: serve, Check: check, Started: started, Log: slog.Default()}.Run(ctx)
}

// checkServes reports why the shim in dir is not serving.
func checkServes(dir string, needsMinion bool) error {
	s, err := ReadStatus(dir)
	switch {
	case err != nil:
		return err
	case !s.Running:
		return upgrade.ErrNotStarted
	case !s.Connected || !s.ReachedBridge:
		return errors.New("it had not reached a bridge" + strings.TrimSuffix(": "+s.Problem, ": "))
	case needsMinion && !s.MinionConnected:
		return errors.New("the minion had not connected to it")
	}
	return nil
}

// Upgraded is how an upgrade has ended.
type Upgraded struct {
	Changed bool   `json:"changed"` // or the shim had that program already
	Version string `json:"version"`
}

// SumOf returns a file's SHA-256, as Upgrade takes it.
func SumOf(file string) (string, error) { return upgrade.SumOf(file) }

// Upgrade has the shim in dir try the program in file. It returns once that, or the old one, serves the minion again. So a
// Salt job can run it, and still return. If this process ends early, the shim goes on without it.
func Upgrade(ctx context.Context, dir, file, sum string, deadline time.Duration) (Upgraded, error) {
	sum = strings.ToLower(strings.TrimSpace(sum))
	if raw, err := hex.DecodeString(sum); err != nil || len(raw) != 32 {
		return Upgraded{}, fault.New("pass the 64 digits that sha256sum prints", "%.80q is no SHA-256", sum)
	}
	before, err := ReadStatus(dir)
	switch {
	case err != nil:
		return Upgraded{}, err
	case before.Upgrading:
		return Upgraded{}, upgrade.ErrUnderWay
	case before.Program == "":
		return Upgraded{}, fault.New("start the shim; if it is of the first release, run the new program's `service install`", "%w", ErrUnguarded)
	}
	inPlace, _ := upgrade.SumOf(before.Program) // one that has been removed is put back
	if inPlace == sum {
		return Upgraded{Version: before.Version}, nil
	}
	if !before.Trial.IsZero() {
		return Upgraded{}, fault.New("wait until that is settled", "the host's adoption is still on trial")
	}
	asked := upgrade.Record{Program: before.Program, SHA256: sum, Deadline: deadline, NeedsMinion: before.MinionConnected}
	if _, err := upgrade.Request(ctx, dir, file, asked); err != nil {
		return Upgraded{}, err
	}
	after, err := awaitUpgrade(ctx, dir, asked)
	return Upgraded{Changed: true, Version: after.Version}, err
}

func awaitUpgrade(ctx context.Context, dir string, asked upgrade.Record) (after Status, err error) {
	within := func(limit time.Duration, isDone func() bool) bool {
		waiting, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		retry.Until(waiting, statusEvery, isDone)
		return isDone()
	}
	isTakenUp := within(restartTime, func() bool { return upgrade.Read(dir).Phase != upgrade.Requested })
	if !isTakenUp && ctx.Err() == nil {
		if err := upgrade.Cancel(ctx, dir); err != nil {
			return after, err
		}
	}
	isBack := within(asked.Deadline+2*restartTime, func() bool {
		isDecided := !upgrade.Read(dir).IsUnderWay()
		after, _ = ReadStatus(dir) // it is asked again
		return isDecided && after.Program == asked.Program
	})
	if isBack {
		within(restartTime, func() bool {
			now, _ := ReadStatus(dir) // as above
			return now.MinionConnected || !asked.NeedsMinion
		})
	}
	if why := upgrade.Read(dir).RollBack(); why != "" {
		return after, fault.New("the old program is in place, and the shim's log says more", "%s", why)
	}
	if !isBack {
		return after, fault.New("see `saltgate-shim status`, and the shim's log", "the upgrade has not ended: %w",
			cmp.Or(ctx.Err(), errors.New("the shim is not running")))
	}
	return after, nil
}
