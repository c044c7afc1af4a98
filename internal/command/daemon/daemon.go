// Package daemon is what every long-running command does around its part: it serves
// the metrics, and keeps the system's service manager informed.
package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/net/netutil"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/command/service"
	"github.com/saltgate/saltgate/internal/shared/metrics"
)

// Life is what a part is given.
type Life struct {
	Metrics *metrics.Registry // nil if nobody asked for them
	Ready   func()

	fail func(error)
}

var errListener = errors.New("a listener has failed")

// Keeper runs a daemon's work, perhaps more than once. Between two runs the daemon holds no port.
type Keeper func(ctx context.Context, ready func(), work func(context.Context) error) error

// Command makes cmd a daemon. check looks at the settings and changes nothing; run
// follows it.
func Command(cmd *cobra.Command, check func() error, run func(context.Context, Life) error) *cobra.Command {
	once := func(ctx context.Context, _ func(), work func(context.Context) error) error { return work(ctx) }
	return KeptCommand(cmd, check, once, run)
}

// KeptCommand is Command under a Keeper.
func KeptCommand(cmd *cobra.Command, check func() error, keep Keeper, run func(context.Context, Life) error) *cobra.Command {
	cli.Daemon(cmd)
	var listen string
	cli.Address(cmd, &listen, "metrics-listen", "", "private `address` for Prometheus's /metrics, /healthz and /readyz (default: none)")
	cmd.PreRunE = func(*cobra.Command, []string) error { return check() }
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return service.Run(cmd.Context(), func(ctx context.Context, ready func()) error {
			return keep(ctx, ready, func(ctx context.Context) error { return live(ctx, listen, ready, run) })
		})
	}
	return cmd
}

func live(ctx context.Context, metricsAddress string, ready func(), run func(context.Context, Life) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	life := Life{Ready: ready, fail: fail}
	if metricsAddress != "" {
		life.Metrics = metrics.NewRegistry(cli.Version())
		stop, err := life.Serve(ctx, metricsAddress, nil, life.Metrics.Handler())
		if err != nil {
			return fault.WithHint(err, "pass a free address as --metrics-listen")
		}
		defer stop()
	}
	err := run(ctx, life)
	if cause := context.Cause(ctx); errors.Is(cause, errListener) {
		return cause
	}
	return err
}

// Serve answers a few clients at address, with TLS if that is set, until stop. If the listener fails, the daemon ends.
func (l Life) Serve(ctx context.Context, address string, secure *tls.Config, handler http.Handler) (stop func(), err error) {
	const maxConnections, patience = 128, 30 * time.Second
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	listener = netutil.LimitListener(listener, maxConnections)
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	web := &http.Server{
		Handler: handler, ReadTimeout: patience / 3, WriteTimeout: patience, IdleTimeout: patience, MaxHeaderBytes: 16 << 10,
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			l.fail(fault.New("start the program again", "%w on %s: %w", errListener, address, err))
		}
	})
	return func() {
		web.Close()
		serving.Wait()
	}, nil
}
