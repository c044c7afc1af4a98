package main

import (
	"context"
	"io"
	"runtime/debug"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/command/daemon"
)

// daemonCommand is daemon.Command with the usual process_ and go_ metrics. tune sets the collector up.
func daemonCommand(cmd *cobra.Command, tune func(), check func() error, run func(context.Context, daemon.Life) error) *cobra.Command {
	return daemon.Command(cmd, check, func(ctx context.Context, life daemon.Life) error {
		tune()
		tidying := task.NewGroup(ctx)
		defer tidying.Stop()
		tidying.Go(func(ctx context.Context) { retry.Every(ctx, time.Minute, debug.FreeOSMemory) })
		life.Metrics.Include(func(w io.Writer) error {
			families, err := prometheus.DefaultGatherer.Gather()
			for i := 0; i < len(families) && err == nil; i++ {
				_, err = expfmt.MetricFamilyToText(w, families[i])
			}
			return err
		})
		return run(ctx, life)
	})
}

// tuneHeap is for a part through which files pass.
func tuneHeap() {
	daemon.SetHeapGrowth(heapGrowth)
	ballast = make([]byte, ballastSize)
}

// heapGrowth is a third of Go's own. Nearly all of a part's heap is connections and records, which last. And those that
// are made in a burst end up spread over the whole heap as it was then, whose pages Go can never give back.
const heapGrowth = 33

// ballast counts as heap, and takes no memory as it is never written. Without it a part with few minions would collect
// hundreds of times a second while a file passes through.
var ballast []byte //nolint:unused // it only has to stay reachable

const ballastSize = 96 << 20

// keepHeapTight is for a part through which no files pass, and whose CPU is idle.
func keepHeapTight() { daemon.SetHeapGrowth(20) }
