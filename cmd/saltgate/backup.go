package main

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/ca"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
)

func backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "backup FILE", Short: "Write the CA's keys and the roster to a file; keep it as safe as the CA", Args: cobra.ExactArgs(1),
		Example: "  saltgate backup saltgate.tar.gz",
	}
	var d ca.Dir
	dirFlag(cmd, &d.Path, defaultDir, "the CA, running or not")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := flushJournal(cmd, d); err != nil {
			return err
		}
		var backup bytes.Buffer
		if err := d.Backup(&backup); err != nil {
			return err
		}
		if err := statedir.Write(args[0], backup.Bytes(), 0o600); err != nil {
			return fault.WithHint(err, "name a file in a directory that this user may write to")
		}
		fmt.Fprintln(cmd.OutOrStdout(), "Wrote", cli.Printable(args[0]))
		return nil
	}
	return cmd
}

// flushJournal has a running CA write what it holds only in memory. An outage must not prevent a backup, so only a refusal does.
func flushJournal(cmd *cobra.Command, d ca.Dir) error {
	if !statedir.Claimed(d.Path) {
		return nil
	}
	_, err := ask(&operator{cmd: cmd, dir: d.Path}, caapi.FlushJournal, caapi.None{})
	if errors.Is(err, caapi.ErrRefused) {
		return err
	}
	if err != nil {
		slog.Warn("the running CA did not confirm that its journal has every change", fault.Attr(err))
	}
	return nil
}

func restoreBackupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "restore FILE", Short: "Fill an empty directory from a backup, to recover a CA, move it or add a replica", Args: cobra.ExactArgs(1),
		Example: "  saltgate restore saltgate.tar.gz\n  saltgate ca serve --nats-url tls://n1.internal:4222,tls://n2.internal:4222",
	}
	var d ca.Dir
	dirFlag(cmd, &d.Path, defaultDir, "nothing yet")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		file, err := os.Open(args[0])
		if err != nil {
			return fault.WithHint(err, "name a file from `saltgate backup`; to let a minion back, use `saltgate ca restore`")
		}
		defer file.Close()
		if err := d.Restore(file); err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Restored. The CA fills NATS when it starts:\n  saltgate ca serve --dir %s\n", cli.Printable(d.Path))
		return nil
	}
	return cmd
}
