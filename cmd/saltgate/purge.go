package main

import (
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
)

func purgeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "purge [ID]", Short: "Forget the hosts that were removed or have left, and whose certificates have expired", Args: cobra.MaximumNArgs(1),
		Long: `Forget the hosts that were removed or have left, and whose certificates have expired.
The CA does so by itself once their grace period is over too.`,
		Example: "  saltgate ca purge\n  saltgate ca purge --revoked web1",
	}
	o, match, asJSON := personFlags(cmd), selectorFlags(cmd), jsonFlag(cmd)
	revoked := cmd.Flags().Bool("revoked", false, "also those that an admin has revoked; a rule may then admit their ids again")
	cli.CommandLineOnly(cmd, "revoked")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		match.ID = strings.Join(args, "")
		total, err := purgeAll(o, caapi.PurgeRequest{Selector: *match, Revoked: *revoked})
		if err != nil {
			return err
		}
		if *asJSON {
			return cli.JSON(cmd.OutOrStdout(), total)
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Forgot %d.\n", total.Forgotten)
		if total.Kept > 0 {
			fmt.Fprintf(cmd.OutOrStdout(), "Kept %d whose certificates could still be used, the last until %s.\n", total.Kept, cli.Time(total.KeptUntil))
		}
		return nil
	}
	return cmd
}

func purgeAll(o *person, req caapi.PurgeRequest) (caapi.Purged, error) {
	var forgotten atomic.Int64
	stop := cli.Working(func() string { return fmt.Sprint(forgotten.Load(), " forgotten") })
	defer stop()
	for {
		part, err := ask(o, caapi.Purge, req)
		if err != nil || part.Forgotten == 0 {
			part.Forgotten = int(forgotten.Load())
			return part, err
		}
		forgotten.Add(int64(part.Forgotten))
	}
}
