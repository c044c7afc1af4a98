package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/bridge"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/command/daemon"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
)

func bridgeFlags(cmd *cobra.Command, c *bridge.Config, masterConfig string) {
	cmd.Flags().StringVar(&c.MasterConfig, "master-config", masterConfig, "`directory` of the configuration of this host's salt-master")
	cmd.Flags().StringVar(&c.ReadyCommand, "ready-command", "", "shell `command` that must succeed for the master to get requests")
	cmd.Flags().BoolVar(&c.Adopt, "adopt", true, "let a minion whose key the master has accepted join with no token")
	cmd.Flags().BoolVar(
		&c.ManageRunner, "manage-runner", true, "give the master a manage runner that counts the minions behind Saltgate as present",
	)
	cmd.Flags().BoolVar(&c.NoShortcuts, "no-shortcuts", false, "batch, share, cache and read ahead nothing; it is slower, and costs the master more")
	anyGlob := func(string) error { return nil }
	cli.Strings(cmd, &c.CopyEvents, "copy-events", "`glob` of the tags of the events that the other masters get too (default: all)", anyGlob)
	cli.Duration(cmd, &c.Finish, "finish", bridge.DefaultFinish, "time in which the master's own work may finish on SIGTERM")
	c.StartRate = bridge.DefaultStartRate
	cmd.Flags().Var((*perSecond)(&c.StartRate), "start-rate", "`number` of start events a second that the master gets at most")
}

type perSecond float64

func (*perSecond) Type() string     { return "number above 0" }
func (p *perSecond) String() string { return fmt.Sprint(float64(*p)) }

func (p *perSecond) Set(text string) error {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || !(n > 0 && n <= 1e6) {
		return errors.New("write a number above 0")
	}
	*p = perSecond(n)
	return nil
}

func bridgeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "bridge", Short: "Run a bridge, which joins this host's salt-master to its fleet", Args: cobra.NoArgs,
		Example: "  saltgate bridge --token sg1_... --master-config /etc/salt",
	}
	var c bridge.Config
	open := serviceFlags(cmd, identity.Bridge)
	bridgeFlags(cmd, &c, "/etc/salt")
	natsURLFlag(cmd, &c.NATSURLs)
	cmd.Flags().StringVar(&c.Region, "region", "", "`name` of this place; shims prefer masters in their gateway's")
	cli.Duration(cmd, &c.Drain, "drain", 20*time.Second, "time in which to finish minions' requests on SIGTERM, after --finish")
	return daemonCommand(cmd, tuneHeap, func() error { return checkMaster(cmd, c) }, func(ctx context.Context, life daemon.Life) (err error) {
		if _, err := saltconf.LoadMaster(c.MasterConfig); err != nil { // before the token is spent
			return err
		}
		c.Identity, err = open()
		if err != nil {
			return err
		}
		c.Software, c.Log, c.Metrics, c.Started = cli.Version(), slog.Default(), life.Metrics, life.Ready
		return bridge.Run(ctx, c)
	})
}

// checkMaster leaves the default alone, as a file of settings may be for a host with no master.
func checkMaster(cmd *cobra.Command, c bridge.Config) (err error) {
	if cmd.Flags().Changed("master-config") && c.MasterConfig != "" {
		_, err = saltconf.LoadMaster(c.MasterConfig)
	}
	return err
}

func cordonCommand(on bool) *cobra.Command {
	cmd := &cobra.Command{Use: "uncordon", Short: "Let this host's bridge take requests again", Args: cobra.NoArgs}
	if on {
		cmd.Use, cmd.Short = "cordon", "Make this host's bridge take no new requests; its master's jobs go on"
	}
	cmd.Example = "  saltgate " + cmd.Use
	var dir string
	dirFlag(cmd, &dir, filepath.Join(defaultDir, "bridge"), "the bridge's identity")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		holder, err := identity.Hold(partDir(dir, identity.Bridge), identity.Bridge)
		if err != nil {
			return fault.WithHint(err, "pass the bridge's --dir")
		}
		if err := bridge.Cordon(holder.Dir, on); err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "%s is %sed\n", holder.Current().Name, cmd.Use)
		return nil
	}
	return cmd
}

// partDir lets the directory of `saltgate up` stand for that of one of its parts.
func partDir(dir string, role identity.Role) string {
	if _, err := identity.Hold(filepath.Join(dir, string(role)), role); err == nil {
		return filepath.Join(dir, string(role))
	}
	return dir
}
