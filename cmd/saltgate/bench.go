package main

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/cmd/saltgate/loadgen"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/command/joinflags"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

// maxSimulated is what one address has ports for, towards one other.
const maxSimulated = 60_000

func benchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Put simulated minions on this installation, and measure it",
		Args:  cobra.NoArgs,
		Long: `Enrol simulated minions, connect them through the gateways' URL, have each ask a master once, and
take them off the roster again. While they are held they answer test.ping, and run nothing.

They join a fleet of their own unless --fleet names another, whose masters and reactors then see them come and go.`,
		Example: "  saltgate bench --minions 5000\n" +
			"  saltgate bench --minions 5000 --fleet staging --hold 5m   # then: salt 'saltgate-bench-*' test.ping",
	}
	t := loadgen.Trial{Progress: cli.Progress}
	o, asJSON, network := personFlags(cmd), jsonFlag(cmd), joinflags.Network(cmd)
	cmd.Flags().IntVar(&t.Minions, "minions", 1000, "`number` of minions; each needs a socket of this process")
	cmd.Flags().StringVar(&t.Fleet, "fleet", "bench", "`fleet` that they join")
	cli.Strings(cmd, &t.URLs, "url", "`URL` of the gateways to prefer to the fleet's own", tunnel.CheckURL)
	t.Rate = 200
	cmd.Flags().Var((*perSecond)(&t.Rate), "rate", "`number` of connections, and then of requests, to start each second")
	cli.Duration(cmd, &t.Hold, "hold", 0, "time to stay connected at the end")
	cli.CommandLineOnly(cmd, "fleet")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if t.Minions < 1 || t.Minions > maxSimulated {
			return fault.New(fmt.Sprint("pass --minions from 1 to ", maxSimulated), "one host cannot simulate %d minions", t.Minions)
		}
		options, err := network()
		err = cmp.Or(err, identity.CheckFleet(t.Fleet))
		if err != nil {
			return err
		}
		t.Dialer, err = options.Dialer()
		if err != nil {
			return err
		}
		keeper, err := o.admin()
		if err != nil {
			return err
		}
		t.CA, t.Trust, t.Log = keeper.Client(), keeper.Current().Trust, slog.Default()
		outcome, err := t.Run(cmd.Context())
		if *asJSON {
			return cmp.Or(err, cli.JSON(cmd.OutOrStdout(), outcome))
		}
		return cmp.Or(err, printOutcome(cmd.OutOrStdout(), outcome))
	}
	return cmd
}

func printOutcome(w io.Writer, o loadgen.Outcome) error {
	millis := func(ms float64) string {
		if ms == 0 {
			return ""
		}
		return fmt.Sprintf("%.1f ms", ms)
	}
	return cli.List(w, false, o.Stages, []string{"STAGE", "MINIONS", "TIME", "MEDIAN", "99%"}, func(s loadgen.Stage) []string {
		return []string{s.Name, fmt.Sprintf("%d of %d", s.Done, o.Minions), fmt.Sprintf("%.1f s", s.Seconds), millis(s.Median), millis(s.P99)}
	})
}
