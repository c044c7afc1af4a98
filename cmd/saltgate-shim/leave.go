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
