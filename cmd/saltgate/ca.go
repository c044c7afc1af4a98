package main

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/ca"
	"github.com/saltgate/saltgate/internal/base/address"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/command/daemon"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/shared/natsd"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

const day = 24 * time.Hour

func caCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ca", Short: "Run the CA, and manage tokens, certificates and fleets", Example: "  saltgate ca token"}
	cmd.AddCommand(initCommand(), serveCommand(), rotateCommand(), requestCommand(), installCommand(), fingerprintCommand(), natsConfigCommand(),
		tokenCommand(), tokensCommand(), revokeTokenCommand(), issueCommand(), listCommand(), inspectCommand(), revokeCommand(), restoreCommand(),
		verdictCommand(caapi.Accept, "Enrol a minion whose request is pending"), verdictCommand(caapi.Reject, "Turn a pending request down"),
		fleetCommand(), deletionsCommand(), purgeCommand(), auditCommand(), importShimsCommand())
	return cmd
}

func serveFlags(cmd *cobra.Command) func() (ca.Config, error) {
	var c ca.Config
	dir, flags := caDirFlags(cmd), cmd.Flags()
	cli.Strings(cmd, &c.Advertise.URLs, "url", "`URL` at which minions reach the gateways; one for each region", tunnel.CheckURL)
	cli.Address(cmd, &c.Listen, "ca-listen", ca.DefaultListen, "private `address` of the CA")
	cli.Address(cmd, &c.NATSListen, "nats-listen", ca.DefaultNATSListen, "private `address` of the embedded NATS server")
	cli.Strings(cmd, &c.NATSURLs, "nats-url",
		"`URL` of each node of an external NATS, to use in place of the embedded one", address.CheckNATS)
	flags.IntVar(&c.Replicas, "nats-replicas", 0, "`copies` of each stream (default: 3 on a cluster, else 1)")
	cli.Strings(cmd, &c.Advertise.CA, "ca-advertise",
		"`host:port` of each CA replica, as services reach it (default: from --ca-listen)", address.CheckHostPort)
	cli.Strings(cmd, &c.Advertise.NATS, "nats-advertise",
		"`URL` of each NATS node, as services reach it (default: from --nats-url or --nats-listen)", address.CheckNATS)
	cli.Duration(cmd, &c.Lifetime, "cert-lifetime", ca.DefaultLifetime, "lifetime of the certificates of minions, gateways and bridges")
	cli.Duration(cmd, &c.Grace, "grace", 30*day, "time after its expiry in which a certificate may still be renewed")
	cli.Duration(cmd, &c.ManifestLifetime, "manifest-lifetime", 0, "how long shims trust a list of bridges (default: --cert-lifetime)")
	cli.Duration(cmd, &c.KeyRotation, "key-rotation", day, "time between changes of each fleet's keys")
	flags.StringVar(&c.Admission, "admission", "", "YAML `file` of rules for joining by a cloud's or a cluster's identity")
	flags.IntVar(&c.MaxPending, "max-pending", 1000, "`number` of requests that may wait for a person, in each fleet; 0 takes none")
	cli.Duration(cmd, &c.PendingExpiry, "pending-expiry", day, "how long a pending request, or its rejection, lasts")
	return func() (_ ca.Config, err error) {
		c.Log = slog.Default()
		c.Dir, err = dir()
		return c, cmp.Or(err, c.Check())
	}
}

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "serve", Short: "Run the CA, with an embedded NATS server unless --nats-url is given", Args: cobra.NoArgs,
		Example: "  saltgate ca serve --ca-listen 10.0.0.5:4607 --nats-listen 10.0.0.5:4222",
	}
	var all together
	config, site := serveFlags(cmd), pageFlags(cmd, "")
	scheduleFlags(cmd, &all.backups)
	return daemonCommand(cmd, tuneHeap, func() error {
		var err1, err2 error
		all.ca, err1 = config()
		all.page, err2 = site()
		return cmp.Or(err1, err2, all.backups.Check())
	}, func(ctx context.Context, life daemon.Life) error {
		all.life = life
		return all.run(ctx, func(ctx context.Context) error {
			life.Ready()
			<-ctx.Done()
			return nil
		})
	})
}

func natsConfigCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "nats-config", Short: "Print the configuration for one node of a NATS cluster", Args: cobra.NoArgs,
		Example: `  saltgate ca issue --offline --role nats --id n1 --host n1.internal --out n1
  saltgate ca nats-config --name n1 --route n1.internal:6222,n2.internal:6222,n3.internal:6222 > n1.conf`,
	}
	var s natsd.Stock
	dir, flags := caDirFlags(cmd), cmd.Flags()
	flags.StringVar(&s.Name, "name", "nats", "`name` of the node")
	cli.Address(cmd, &s.Listen, "node-listen", "0.0.0.0:4222", "`address` for clients")
	cli.Address(cmd, &s.ClusterListen, "cluster-listen", "0.0.0.0:6222", "`address` for the other nodes")
	cli.Strings(cmd, &s.Routes, "route", "`host:port` of each node's --cluster-listen; none for a lone server", address.CheckHostPort)
	flags.StringVar(&s.StoreDir, "store-dir", "/var/lib/nats", "`directory`, on the node, for JetStream")
	flags.StringVar(&s.Identity, "identity-dir", defaultNodeDir, "`directory`, on the node, with the files of \"ca issue --role nats\"")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		d, err := dir()
		if err != nil {
			return err
		}
		s.RouteSecret, err = d.RouteSecret()
		if err != nil {
			return err
		}
		s.Accounts, err = d.NATSAccounts()
		if err != nil {
			return err
		}
		return s.Write(cmd.OutOrStdout())
	}
	return cmd
}
