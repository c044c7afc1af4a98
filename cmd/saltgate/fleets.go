package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
)

// eraseWait is how long `fleets delete` waits for the CA, which goes on by itself.
const eraseWait = 10 * time.Minute

func fleetsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "fleets", Short: "Create, list, suspend, resume and delete fleets", Example: "  saltgate fleets list"}
	cmd.AddCommand(
		fleetsListCommand(),
		fleetChangeCommand("create", "Make a fleet", caapi.CreateFleet),
		fleetChangeCommand("suspend", "Cut a fleet's minions and bridges off, and keep all that it has", caapi.SuspendFleet),
		fleetChangeCommand("resume", "Let a suspended fleet back", caapi.ResumeFleet),
		fleetsDeleteCommand(),
	)
	return cmd
}

func fleetsListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the fleets", Args: cobra.NoArgs, Example: "  saltgate fleets list --json"}
	o, asJSON := personFlags(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		fleets, err := askAll(o, caapi.Fleets, query(""))
		if err != nil {
			return err
		}
		return cli.List(cmd.OutOrStdout(), *asJSON, fleets, []string{"FLEET", "STATE", "MINIONS", "BRIDGES", "CREATED"}, func(f caapi.Fleet) []string {
			return []string{f.Name, string(f.State), fmt.Sprint(f.Minions), fmt.Sprint(f.Bridges), cli.Time(f.Created)}
		})
	}
	return cmd
}

func showFleet(cmd *cobra.Command, f caapi.Fleet, asJSON bool) error {
	if asJSON {
		return cli.JSON(cmd.OutOrStdout(), f)
	}
	_, err := fmt.Fprintf(cmd.OutOrStdout(), "The fleet %s is %s.\n", f.Name, f.State)
	return err
}

func fleetChangeCommand(verb, short string, method caapi.Method[caapi.InFleet, caapi.Fleet]) *cobra.Command {
	cmd := &cobra.Command{Use: verb + " NAME", Short: short, Args: cobra.ExactArgs(1), Example: "  saltgate fleets " + verb + " shop"}
	o, asJSON := personFlags(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		f, err := ask(o, method, caapi.InFleet{Fleet: args[0]})
		if err != nil {
			return err
		}
		return showFleet(cmd, f, *asJSON)
	}
	return cmd
}

func fleetsDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete NAME", Short: "Cut a fleet off for good, kill its tokens and erase its data", Args: cobra.ExactArgs(1),
		Example: "  saltgate fleets delete shop --yes",
	}
	o, asJSON := personFlags(cmd), jsonFlag(cmd)
	isSure := cmd.Flags().Bool("yes", false, "confirm it; it cannot be undone")
	cli.CommandLineOnly(cmd, "yes")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !*isSure {
			return fault.New("pass --yes, or use `saltgate fleets suspend`", "deleting the fleet %.80q cannot be undone", args[0])
		}
		f, err := ask(o, caapi.DeleteFleet, caapi.InFleet{Fleet: args[0]})
		if err != nil {
			return err
		}
		f.State, err = awaitErased(o, f.Name)
		if err != nil {
			return fault.New("the CA goes on by itself; see `saltgate fleets list`", "the fleet is cut off, and not yet erased: %w", err)
		}
		return showFleet(cmd, f, *asJSON)
	}
	return cmd
}

func awaitErased(o *person, fleet string) (caapi.FleetState, error) {
	ctx, cancel := context.WithTimeout(o.cmd.Context(), eraseWait)
	defer cancel()
	for range retry.Ticks(ctx, time.Second/2) {
		found, err := askAll(o, caapi.Fleets, query(fleet))
		if err != nil || len(found) == 0 || found[0].State != caapi.FleetDeleting {
			return caapi.FleetDeleted, err
		}
	}
	return caapi.FleetDeleting, ctx.Err()
}
