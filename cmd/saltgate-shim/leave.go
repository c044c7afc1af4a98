package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/minionshim"
)

func leaveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "leave", Short: "Take this host off the roster, and give an adopted minion back to its master", Args: cobra.NoArgs,
		Example: "  saltgate-shim leave",
	}
	force := cmd.Flags().Bool("force", false, "go on although the CA cannot be told, or returns wait in the outbox")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cli.CommandLineOnly(cmd, "force")
	return withConfig(cmd, func(c minionshim.Config) error {
		left, err := minionshim.Leave(cmd.Context(), c, *force)
		if err != nil {
			return err
		}
		if *asJSON {
			return cli.JSON(cmd.OutOrStdout(), left)
		}
		next := "The minion has its old configuration; restart it."
		switch {
		case left.Adopted && left.HandedBack:
			next = "The minion is back with its master."
		case left.Adopted && left.Told:
			next = "The minion keeps trying its master, until the bridge there has put its key back."
		case left.Adopted:
			next = "The CA was not told: run `saltgate ca revoke --hand-back` at the centre. The minion keeps trying its master until then."
		case !left.Told:
			next += " If it is on the roster, run `saltgate ca revoke` at the centre."
		}
		fmt.Fprintln(cmd.OutOrStdout(), "This host has left.", next)
		return nil
	})
}

func resetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "reset", Short: "Prepare this host for cloning: remove its identity, and the minion's key and id", Args: cobra.NoArgs,
		Long: `Prepare this host for cloning: take it off the roster, and remove its identity, its unsent returns, and the minion's
key and id. Stop the shim and the minion first. Each copy then runs "saltgate-shim join" at its first start.`,
		Example: "  saltgate-shim reset",
	}
	isCopy := cmd.Flags().Bool("copy", false, "this host is a clone already: leave the original on the roster")
	cli.CommandLineOnly(cmd, "copy")
	return withConfig(cmd, func(c minionshim.Config) error {
		err := minionshim.Reset(cmd.Context(), c, *isCopy)
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), "This host has no identity now. Run `saltgate-shim join` on each copy.")
		}
		return err
	})
}
