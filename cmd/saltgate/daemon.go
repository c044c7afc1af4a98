package main

import (
	"context"
	"io"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/command/daemon"
)

// daemonCommand is daemon.Command with the usual process_ and go_ metrics.
func daemonCommand(cmd *cobra.Command, check func() error, run func(context.Context, daemon.Life) error) *cobra.Command {
	return daemon.Command(cmd, check, func(ctx context.Context, life daemon.Life) error {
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
