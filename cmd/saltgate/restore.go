package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/ca"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
)

const cannotKnow = `It cannot learn of tokens that were made or revoked after the backup, of changes to a fleet's settings, or of the audit log.`

func restoreBackupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "restore FILE", Short: "Fill an empty directory from a backup, to recover a CA, move it or add a replica", Args: cobra.MaximumNArgs(1),
		Long: `Fill an empty directory from a backup, or with - from standard input, to recover a CA, move it or add a replica.
To let back a minion whose key salt-key deleted, use "saltgate ca restore".`,
		Example: "  saltgate restore saltgate.tar.gz\n  saltgate ca serve\n  saltgate restore --report",
	}
	o := &person{cmd: cmd}
	dirFlag(cmd, &o.dir, defaultDir, "nothing yet")
	keyFile, asJSON := identityFlag(cmd), jsonFlag(cmd)
	report := cmd.Flags().Bool("report", false, "ask the running CA what it has learnt since it was restored")
	cli.CommandLineOnly(cmd, "report")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case *report != (len(args) == 0):
			return fault.New("pass a file from `saltgate backup`, or later --report", "restore takes either a file or --report")
		case *report:
			return reportRecovery(o, *asJSON)
		}
		contents, err := readBackup(cmd, args[0], *keyFile, ca.Dir{Path: o.dir}.Restore)
		if err != nil {
			return err
		}
		if *asJSON {
			return cli.JSON(cmd.OutOrStdout(), contents)
		}
		fmt.Fprintf(cmd.OutOrStdout(), `Restored. %s
Start the CA at its old address. It fills NATS, and learns later enrolments and revocations from the gateways and bridges:
  %s
  %s
%s
`, describeBackup(contents), cli.Next("ca", "serve", "--dir", o.dir), cli.Next("restore", "--report", "--dir", o.dir), cannotKnow)
		return nil
	}
	return cmd
}

func reportRecovery(o *person, asJSON bool) error {
	r, err := ask(o, caapi.Recovered, caapi.None{})
	switch {
	case err != nil:
		return err
	case r.To.IsZero():
		return fault.New("there is nothing to report", "this CA has never been restored")
	case asJSON:
		return cli.JSON(o.cmd.OutOrStdout(), r)
	}
	printRecovery(o.cmd.OutOrStdout(), r)
	return nil
}

func printRecovery(w io.Writer, r caapi.Recovery) {
	fmt.Fprintf(w, "The backup was of %s, and the CA started from it at %s.\n", cli.Time(r.From), cli.Time(r.To))
	for _, name := range r.Reported {
		fmt.Fprintln(w, "heard from:", name)
	}
	for _, name := range r.Silent {
		fmt.Fprintln(w, "not heard from:", name)
	}
	for _, e := range r.Learnt {
		fmt.Fprintf(w, "learnt: %s is %s since %s\n", e.Name, e.State, cli.Time(e.Changed))
	}
	for _, e := range r.Unconfirmed {
		fmt.Fprintf(w, "unconfirmed: %s has a certificate from after the backup. Unless you revoked it, accept it with salt-key\n", e.Name)
	}
	if len(r.Learnt) == 0 {
		fmt.Fprintln(w, "No gateway or bridge has told of a change after the backup. If you revoked a host since then, revoke it again.")
	}
	fmt.Fprintln(w, cannotKnow)
}
