package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/health"
)

// statusTime is far more than a CA needs, unless it is waiting for NATS.
const statusTime = 12 * time.Second

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "status", Short: "Say whether a job would run, and if not why, and what to do", Args: cobra.NoArgs,
		Long: `Say whether a job would run, and if not why, and what to do.
The exit status is 0 whenever there is an answer. "saltgate doctor" fails if a job would not run.`,
		Example: "  saltgate status\n  saltgate status --fleet staging --json",
	}
	o, asJSON := consoleFlags(cmd), jsonFlag(cmd)
	fleet := cmd.Flags().String("fleet", "", "only this `fleet`")
	cli.CommandLineOnly(cmd, "fleet")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		s, err := readStatus(o, *fleet)
		switch {
		case s.Health.State == "":
			return err
		case *asJSON:
			return errors.Join(err, cli.JSON(cmd.OutOrStdout(), s))
		}
		return errors.Join(err, printStatus(cmd.OutOrStdout(), s))
	}
	return cmd
}

// readStatus returns a status that is unknown, with the error, if the centre cannot be asked.
func readStatus(o *person, fleet string) (admin.Status, error) {
	keeper, err := o.identity()
	if err != nil {
		return admin.Status{}, err
	}
	ctx, cancel := context.WithTimeout(o.cmd.Context(), statusTime)
	defer cancel()
	_, unreached := caapi.Time.Call(ctx, keeper.Client(), caapi.None{}) // which needs no NATS
	var s admin.Status
	err = unreached
	if !errors.Is(unreached, caapi.ErrUnreached) {
		s, err = admin.GetStatus.Call(ctx, keeper.Client(), caapi.InFleet{Fleet: fleet})
	}
	if errors.Is(err, caapi.ErrTooFast) { // which says nothing of the installation's health
		return s, err
	}
	if unreached == nil && ctx.Err() != nil {
		err = fault.New("see `saltgate doctor`", "the CA runs, and has not answered within %s", statusTime)
	}
	s, err = orFromNATS(o, s, err, func(_ context.Context, w *admin.Watch) (admin.Status, error) { return w.Status(fleet), nil })
	if err == nil || errors.Is(err, caapi.ErrRefused) || o.cmd.Context().Err() != nil {
		return s, err
	}
	return admin.Unseen(health.WhyBlind(unreached)), err
}

func printStatus(w io.Writer, s admin.Status) error {
	printHealth(w, s.Health)
	var tables [][][]string
	if len(s.Gateways)+len(s.Bridges) > 0 {
		tables = append(tables, partRows(s))
	}
	if len(s.Fleets) > 0 {
		tables = append(tables, fleetRows(s))
	}
	if rows := unwellRows(s); len(rows) > 1 {
		tables = append(tables, rows)
	}
	for _, rows := range tables {
		fmt.Fprintln(w)
		if err := cli.Table(w, rows); err != nil {
			return err
		}
	}
	return nil
}

func printHealth(w io.Writer, h health.Health) {
	since := ""
	if !h.Since.IsZero() {
		since = " since " + cli.Time(h.Since)
	}
	fmt.Fprintf(w, "health: %s%s\n", cli.Printable(string(h.State)), since)
	for _, line := range [][2]string{{"cause:", string(h.Cause)}, {"why:", h.Why}, {"next:", h.Next}} {
		if line[1] != "" {
			fmt.Fprintf(w, "%-8s%s\n", line[0], cli.Printable(line[1]))
		}
	}
}

func partRows(s admin.Status) [][]string {
	rows := [][]string{{"PART", "ID", "FLEET", "REGION", "STATE", "HEALTH", "NOTE"}}
	for _, g := range s.Gateways {
		note := cmp.Or(g.Health.Why, fmt.Sprint(g.Connections, " connection(s)"))
		rows = append(rows, []string{"gateway", g.ID, "", g.Region, g.State(), string(g.Health.State), note})
	}
	for _, b := range s.Bridges {
		rows = append(rows, []string{"bridge", b.ID, b.Fleet, b.Region, b.State(), string(b.Health.State), b.Note()})
	}
	return rows
}

func fleetRows(s admin.Status) [][]string {
	rows := [][]string{{"FLEET", "HEALTH", "SINCE", "MINIONS WELL", "WHY"}}
	for _, f := range s.Fleets {
		minions := fmt.Sprintf("%d of %d", f.Minions.Well, f.Minions.All())
		rows = append(rows, []string{f.Name, string(f.Health.State), cli.Time(f.Health.Since), minions, f.Health.Why})
	}
	return rows
}

func unwellRows(s admin.Status) [][]string {
	rows := [][]string{{"MINION", "FLEET", "HEALTH", "SINCE", "WHY"}}
	for _, f := range s.Fleets {
		for _, m := range f.Unwell {
			rows = append(rows, []string{m.ID, m.Fleet, string(m.Health.State), cli.Time(m.Health.Since), m.Health.Why})
		}
		if f.MoreUnwell > 0 {
			rows = append(rows, []string{"...", f.Name, "", "", fmt.Sprintf("%d more; `saltgate minions` has them all", f.MoreUnwell)})
		}
	}
	return rows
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
		request := admin.MinionsRequest{Query: query(*fleet), All: *all}
		minions, err := askAll(o, admin.ListMinions, request)
		minions, err = orFromNATS(o, minions, err, func(ctx context.Context, w *admin.Watch) ([]admin.Minion, error) {
			return slices.Collect(w.Minions(request)), w.Await(ctx, *fleet, 0)
		})
		if err != nil {
			return err
		}
		heading := []string{"ID", "FLEET", "STATE", "GATEWAY", "ADDRESS", "SHIM", "SALT", "LAST SEEN", "HEALTH", "NOTE"}
		return cli.List(cmd.OutOrStdout(), *asJSON, minions, heading, func(m admin.Minion) []string {
			return []string{
				m.ID, m.Fleet, m.State, m.Gateway, m.Address, m.Software, m.Salt, cli.Time(m.LastSeen), string(m.Health.State), m.Note(),
			}
		})
	}
	return cmd
}
