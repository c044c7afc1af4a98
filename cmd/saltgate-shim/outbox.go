package main

import (
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/minionshim"
)

func outboxCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "outbox", Short: "List the returns and events that no master has taken", Args: cobra.NoArgs,
		Example: "  saltgate-shim outbox",
	}
	var dir string
	dirFlag(cmd, &dir)
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		entries, err := minionshim.ListOutbox(dir)
		if err != nil {
			return err
		}
		columns := []string{"NUMBER", "STATE", "STORED", "JID", "WHAT", "REASON"}
		return cli.List(cmd.OutOrStdout(), *asJSON, entries, columns, func(e minionshim.OutboxEntry) []string {
			return []string{fmt.Sprint(e.Number), string(e.State), cli.Time(e.Stored), e.JID, e.What, e.Reason}
		})
	}
	cmd.AddCommand(
		setAsideCommand("resend", "Send again what was set aside", "%d message(s) will be sent again.\n", minionshim.ResendSetAside),
		setAsideCommand("delete", "Delete what was set aside", "Deleted %d message(s).\n", minionshim.DeleteSetAside),
	)
	return cmd
}

// setAsideCommand returns a command that applies change to the entries that it is given.
func setAsideCommand(verb, short, done string, change func(dir string, numbers []uint64) (int, error)) *cobra.Command {
	cmd := &cobra.Command{
		Use: verb + " [NUMBER...]", Short: short, Args: cobra.ArbitraryArgs,
		Example: fmt.Sprintf("  saltgate-shim outbox %[1]s 12 13\n  saltgate-shim outbox %[1]s --all", verb),
	}
	var dir string
	dirFlag(cmd, &dir)
	all := cmd.Flags().Bool("all", false, "all that is set aside")
	cli.CommandLineOnly(cmd, "all")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *all == (len(args) > 0) {
			return fault.New("`saltgate-shim outbox` shows the numbers", "pass either numbers or --all")
		}
		var numbers []uint64
		for _, arg := range args {
			number, err := strconv.ParseUint(arg, 10, 64)
			if err != nil {
				return fault.New("`saltgate-shim outbox` shows the numbers", "%.40q is not the number of an entry", arg)
			}
			numbers = append(numbers, number)
		}
		count, err := change(dir, numbers)
		if err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), done, count)
		return nil
	}
	return cmd
}
