package natsd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/saltgate/saltgate/internal/base/disk"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
)

const (
	// maxStore turns NATS's own accounting off. It would demand room for every stream's limit from the start.
	maxStore = 1 << 50
	// maxLoginLine leaves room for the CA's login, which lists its permissions.
	maxLoginLine = 16 << 10
	// These bound what waits to be written to one stream. NATS's own bounds would let a flood keep the disk busy for minutes.
	maxBufferedMessages = 2048
	maxBufferedBytes    = 32 << 20
	// lowDisk is about what one fleet's streams may grow to.
	lowDisk = 3 << 30
	// The reserve lets NATS start again on a disk that is full, so that it can expire messages and carry the job that makes room.
	reserveSize = 16 << 20
	minRoom     = 4 << 20
)

// keeper runs a NATS server, and starts it again when it has given up on its disk.
type keeper struct {
	options func() (*server.Options, error)
	log     *slog.Logger
	dir     string // of the store
	current atomic.Pointer[server.Server]
}

// start returns once the server takes connections.
func (k *keeper) start() error {
	options, err := k.options()
	if err != nil {
		return err
	}
	k.dir = options.StoreDir
	started, err := server.NewServer(options)
	if err != nil {
		return err
	}
	fatal := make(chan error, 1)
	started.SetLogger(logger{k.log, fatal}, false, false)
	k.current.Store(started)
	started.Start()
	select {
	case err = <-fatal:
	default:
		if !started.ReadyForConnections(time.Minute) {
			err = errors.New("it did not become ready")
		}
	}
	if err != nil {
		k.Stop()
	}
	return err
}

// Stop returns once the server has ended. Run must have returned.
func (k *keeper) Stop() {
	k.current.Load().Shutdown()
	k.current.Load().WaitForShutdown()
}

// Run watches the server and its disk, until ctx ends.
func (k *keeper) Run(ctx context.Context) {
	reserve := disk.Reserve{Path: filepath.Join(k.dir, "reserve"), Size: reserveSize}
	var warning diskWarning
	retry.Every(ctx, time.Second, func() {
		warning.check(k.log, k.dir)
		failure := k.failure()
		if failure == "" {
			_ = reserve.Fill() // the warning says so if there is no room
			return
		}
		if disk.IsShort(k.dir, minRoom) {
			reserve.Release(reserveSize)
		}
		if disk.IsShort(k.dir, minRoom) {
			return
		}
		k.log.Warn("starting NATS again", "error", failure)
		k.Stop()
		if err := k.start(); err != nil {
			k.log.Error("cannot start NATS", fault.Attr(fault.WithHint(err, "check the disk of "+k.dir)))
			retry.Sleep(ctx, 5*time.Second)
		}
	})
}

// failure returns what only a restart mends, or "". A stream keeps its first write error for good.
func (k *keeper) failure() string {
	current := k.current.Load()
	if !current.Running() || !current.JetStreamEnabled() {
		return "JetStream has stopped"
	}
	for _, problem := range current.Healthz(&server.HealthzOptions{Details: true}).Errors {
		if strings.Contains(problem.Error, "write error") {
			return problem.Error
		}
	}
	return ""
}

// diskWarning logs a low disk each hour, and whenever the room has halved.
type diskWarning struct {
	at   time.Time
	free int64
}

func (w *diskWarning) check(log *slog.Logger, dir string) {
	free, err := disk.Free(dir)
	if err != nil || free >= lowDisk || time.Since(w.at) < time.Hour && free >= w.free/2 {
		return
	}
	w.at, w.free = time.Now(), free
	low := fault.New("make room; no job flows while it is full", "%s has %d MiB free, and the streams may grow to %d", dir, free>>20, lowDisk>>20)
	log.Warn("the disk of NATS is low", fault.Attr(low))
}

type logger struct {
	log   *slog.Logger
	fatal chan<- error
}

func (l logger) Noticef(format string, v ...any) {
	l.log.Debug("NATS", "says", fmt.Sprintf(format, v...))
}
func (l logger) Warnf(format string, v ...any)  { l.log.Warn("NATS", "says", fmt.Sprintf(format, v...)) }
func (l logger) Errorf(format string, v ...any) { l.Warnf(format, v...) }
func (logger) Debugf(string, ...any)            {}
func (logger) Tracef(string, ...any)            {}

func (l logger) Fatalf(format string, v ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
		l.Errorf(format, v...)
	}
}
