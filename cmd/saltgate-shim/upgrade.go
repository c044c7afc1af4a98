package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/minionshim"
)

func upgradeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "upgrade FILE", Short: "Put a new program in place; the old one comes back unless that works", Args: cobra.ExactArgs(1),
		Long: `Put a new program in the place of the running shim's. Unless it has reached a bridge by the deadline, and serves the
minion, the old one comes back by itself: also after a crash, a hang or a power cut.

It waits for the outcome, and exits with 1 after a roll-back. A Salt job may run it.`,
		Example: "  saltgate-shim upgrade ./saltgate-shim --sha256 9f86d081...",
	}
	dirFlag(cmd, new(string))
	sum := cmd.Flags().String("sha256", "", "`hash` that the file must have")
	var deadline time.Duration
	cli.Duration(cmd, &deadline, "deadline", minionshim.DefaultUpgradeDeadline, "time that the new program has to prove itself")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cli.CommandLineOnly(cmd, "sha256")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *sum == "" {
			return fault.New("pass the hash of the program, not of its archive, as --sha256", "nothing says that %s is the right file", args[0])
		}
		if deadline < time.Second {
			return fault.New("pass a --deadline like 45s", "no program can prove itself in %s", deadline)
		}
		dir, err := serviceDir(cmd)
		if err != nil {
			return err
		}
		upgraded, err := minionshim.Upgrade(cmd.Context(), dir, args[0], *sum, deadline)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return cli.JSON(cmd.OutOrStdout(), upgraded)
		case upgraded.Changed:
			fmt.Fprintln(cmd.OutOrStdout(), "The upgrade is confirmed. The shim is now", cli.Printable(upgraded.Version))
		default:
			fmt.Fprintln(cmd.OutOrStdout(), "The shim has that program already. It is", cli.Printable(upgraded.Version))
		}
		return nil
	}
	return cmd
}
