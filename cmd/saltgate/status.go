package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show the gateways and the bridges", Args: cobra.NoArgs, Example: "  saltgate status"}
	o, asJSON := consoleFlags(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		s, err := ask(o, admin.GetStatus, caapi.InFleet{})
		s, err = orFromNATS(o, s, err, func(ctx context.Context, c *admin.Console) (admin.Status, error) { return c.Status(ctx, "") })
		if err != nil {
			return err
		}
		if *asJSON {
			return cli.JSON(cmd.OutOrStdout(), s)
		}
		rows := [][]string{{"PART", "ID", "FLEET", "REGION", "STATE", "NOTE"}}
		for _, g := range s.Gateways {
			rows = append(rows, []string{"gateway", g.ID, "", g.Region, g.State(), fmt.Sprint(g.Connections, " connection(s)")})
		}
		for _, b := range s.Bridges {
			rows = append(rows, []string{"bridge", b.ID, b.Fleet, b.Region, b.State(), b.Note()})
		}
		return cli.Table(cmd.OutOrStdout(), rows)
	}
	return cmd
}

func minionsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "minions",
		Short:   "Show who is connected, and why the others left",
		Args:    cobra.NoArgs,
		Example: "  saltgate minions",
	}
	o, asJSON := consoleFlags(cmd), jsonFlag(cmd)
	fleet := cmd.Flags().String("fleet", "", "only this `fleet`")
	all := allFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		minions, err := askAll(o, admin.ListMinions, admin.MinionsRequest{Query: query(*fleet), All: *all})
		minions, err = orFromNATS(o, minions, err, func(ctx context.Context, c *admin.Console) ([]admin.Minion, error) {
			return c.Minions(ctx, *fleet, *all)
		})
		if err != nil {
			return err
		}
		heading := []string{"ID", "FLEET", "STATE", "GATEWAY", "ADDRESS", "SHIM", "SALT", "LAST SEEN", "NOTE"}
		return cli.List(cmd.OutOrStdout(), *asJSON, minions, heading, func(m admin.Minion) []string {
			return []string{m.ID, m.Fleet, m.State, m.Gateway, m.Address, m.Software, m.Salt, cli.Time(m.LastSeen), m.Note()}
		})
	}
	return cmd
}
