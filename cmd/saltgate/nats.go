package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/address"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/command/daemon"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/natsd"
)

// defaultNodeDir is where `ca nats-config` expects a node's identity.
const defaultNodeDir = "/etc/nats/saltgate"

func natsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "nats", Short: "Run, upgrade or remove a node of a NATS cluster", Example: "  saltgate nats serve"}
	cmd.AddCommand(natsServeCommand(), natsMigrateCommand(), natsRemoveCommand())
	return cmd
}

func holdNode(dir string) (*identity.Holder, error) {
	holder, err := identity.Hold(dir, identity.NATS)
	return holder, fault.WithHint(err, "pass the --dir with the files of `saltgate ca issue --role nats`")
}

func openNode(ctx context.Context, self enrol.Service) (*enrol.Keeper, error) {
	identity.KeepSpares(self.Dir, self.Log)
	if _, err := holdNode(self.Dir); err != nil {
		return nil, err
	}
	return self.Open(ctx)
}

func nodeFileFlag(cmd *cobra.Command, file *string) {
	cmd.Flags().StringVar(file, "file", "/etc/nats/saltgate.conf", "the node's `file`, from \"saltgate ca nats-config\"")
}

func natsServeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "serve", Short: "Run one node, which renews its certificate and recovers from a full disk", Args: cobra.NoArgs,
		Example: "  saltgate nats serve --file /etc/nats/n1.conf --ca-addr ca.internal:4607",
	}
	var node natsd.Node
	self := enrol.Service{Role: identity.NATS}
	nodeFileFlag(cmd, &node.File)
	dirFlag(cmd, &self.Dir, defaultNodeDir, "the node's identity")
	caAddrFlag(cmd, &self.CA)
	return daemonCommand(cmd, tuneHeap, func() error { return nil }, func(ctx context.Context, life daemon.Life) (err error) {
		node.Log, node.Ready, self.Log = slog.Default(), life.Ready, slog.Default()
		node.Identity, err = openNode(ctx, self)
		if err != nil {
			return err
		}
		return node.Run(ctx)
	})
}

func natsMigrateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "migrate", Short: "Bring in a stock node's streams from an earlier release; run it on each node", Args: cobra.NoArgs,
		Example: "  saltgate nats migrate --file /etc/nats/n1.conf",
	}
	migration := natsd.Migration{Patience: 2 * time.Minute}
	var dir string
	nodeFileFlag(cmd, &migration.File)
	dirFlag(cmd, &dir, defaultNodeDir, "the node's identity")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		holder, err := holdNode(dir)
		if err != nil {
			return err
		}
		migration.Self, migration.Log = holder.Current, slog.Default()
		if err := migration.Run(cmd.Context()); err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), "The cluster has all that this node had.")
		return nil
	}
	return cmd
}

func natsRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "remove NAME", Short: "Take a dead node out of the cluster; run it on a live one", Args: cobra.ExactArgs(1),
		Example: "  saltgate nats remove n3",
	}
	self := enrol.Service{Role: identity.NATS}
	var urls []string
	dirFlag(cmd, &self.Dir, defaultNodeDir, "a live node's identity")
	caAddrFlag(cmd, &self.CA)
	cli.Strings(cmd, &urls, "nats-url", "`URL` of a live node (default: this host's)", address.CheckNATS)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		self.Log = slog.Default()
		keeper, err := openNode(cmd.Context(), self)
		if err != nil {
			return err
		}
		if keeper.Current().LacksLogin() { // nothing renews a stock node's identity
			if err := keeper.RenewIfDue(cmd.Context()); err != nil {
				return err
			}
		}
		if len(urls) == 0 {
			urls = []string{"tls://127.0.0.1:4222"}
		}
		dial, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
		defer cancel()
		conn, err := bus.Connect(dial, urls, keeper.Current, slog.New(slog.DiscardHandler))
		if err != nil {
			return err
		}
		defer conn.Close()
		if err := conn.RemoveNode(cmd.Context(), args[0]); err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Node %q is out of the cluster.\n", args[0])
		return nil
	}
	return cmd
}
