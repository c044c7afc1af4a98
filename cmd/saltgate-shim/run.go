package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/command/daemon"
	"github.com/saltgate/saltgate/internal/command/joinflags"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
	"github.com/saltgate/saltgate/minionshim"
)

// configFlags are those of a host that has joined.
func configFlags(cmd *cobra.Command) func() (minionshim.Config, error) {
	var c minionshim.Config
	dirFlag(cmd, &c.Dir)
	cli.Strings(cmd, &c.URLs, "url", "`URL` of the gateways to prefer, in place of that given to join", tunnel.CheckURL)
	network := joinflags.Network(cmd)
	return func() (_ minionshim.Config, err error) {
		c.Software, c.Log = cli.Version(), slog.Default()
		c.Network, err = network()
		return c, err
	}
}

func withConfig(cmd *cobra.Command, run func(minionshim.Config) error) *cobra.Command {
	config := configFlags(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		c, err := config()
		if err != nil {
			return err
		}
		return run(c)
	}
	return cmd
}

func runCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "run", Short: "Serve the minion, and stay connected", Args: cobra.NoArgs, Example: "  saltgate-shim run"}
	config := configFlags(cmd)
	outbox := cmd.Flags().Int32(
		"outbox-mib", minionshim.DefaultOutboxSize>>20, "`MiB` of returns and events to keep while no master can be reached",
	)
	restart := cmd.Flags().String(
		"restart-command", "", "`command` that restarts a lost minion, if that is running (default: systemctl try-restart salt-minion)",
	)
	var c minionshim.Config
	guard := func(ctx context.Context, ready func(), work func(context.Context) error) (err error) {
		c.Program, err = ownProgram()
		if err != nil {
			return err
		}
		return minionshim.Guard(ctx, c.Dir, ready, work)
	}
	return daemon.KeptCommand(cmd, func() (err error) {
		if *outbox <= 0 {
			return fault.New("pass --outbox-mib 1 or more", "every return passes through the outbox")
		}
		c, err = config()
		if err != nil {
			return err
		}
		return c.Check()
	}, guard, func(ctx context.Context, life daemon.Life) error {
		c.OutboxSize, c.Metrics, c.Started = int64(*outbox)<<20, life.Metrics, life.Ready
		c.RestartMinion = cmp.Or(*restart, minionshim.DefaultRestart(c.Dir))
		tuneRuntime()
		return minionshim.Run(ctx, c)
	})
}

func rekeyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "rekey",
		Short:   "Give the shim a new key; a running one takes it up",
		Args:    cobra.NoArgs,
		Example: "  saltgate-shim rekey",
	}
	return withConfig(cmd, func(c minionshim.Config) error {
		err := minionshim.Rekey(cmd.Context(), c)
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), "The shim has a new key")
		}
		return err
	})
}

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "doctor", Short: "Walk the path from the minion to a master, and name the first fault", Args: cobra.NoArgs,
		Long: `Walk the path from the minion to a master, and name the first fault with its evidence and the fix.
It takes at most 15 s, and does not disturb a running shim.

The exit status is 0 with no fault, 3 for one on this host, 4 on the way, and 5 at the centre.`,
		Example: "  saltgate-shim doctor\n  saltgate-shim doctor --url https://salt.example.com   # also before it has joined",
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	return withConfig(cmd, func(c minionshim.Config) error {
		report, err := minionshim.Doctor(cmd.Context(), c)
		if err != nil {
			return err
		}
		return cli.Report(cmd.OutOrStdout(), *asJSON, report)
	})
}
