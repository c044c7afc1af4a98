package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/gateway"
	"github.com/saltgate/saltgate/internal/base/address"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/command/daemon"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

func gatewayFlags(cmd *cobra.Command) func() (gateway.Config, error) {
	var c gateway.Config
	cli.Address(cmd, &c.Listen, "listen", ":8443", "`address` for the balancer, or for shims")
	cmd.Flags().BoolVar(&c.PlainHTTP, "plain-http", false, "speak HTTP, for a balancer that ends TLS; shims still use mutual TLS inside")
	cmd.Flags().StringVar(&c.Region, "region", "", "`name` of this place; shims prefer masters in their gateway's")
	cli.Duration(cmd, &c.Drain, "drain", 20*time.Second, "time in which to hand work over on SIGTERM")
	var proxies []string
	cli.Strings(cmd, &proxies, "trusted-proxy", "`CIDR` of balancers whose X-Forwarded-For is shown as a minion's address", checkNetwork)
	cmd.Flags().BoolVar(&c.ProxyProtocol, "proxy-protocol", false, "take that address from their PROXY protocol header instead")
	return func() (gateway.Config, error) {
		c.Software, c.Log = cli.Version(), slog.Default()
		for _, text := range proxies {
			network, _ := address.ParseNetwork(text) // the flag has checked it
			c.TrustedProxies = append(c.TrustedProxies, network)
		}
		if c.ProxyProtocol && len(c.TrustedProxies) == 0 {
			return c, fault.New("pass the balancers' network as --trusted-proxy", "--proxy-protocol is believed only from listed balancers")
		}
		return c, nil
	}
}

func checkNetwork(text string) error {
	_, err := address.ParseNetwork(text)
	return err
}

func gatewayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "gateway", Short: "Run a gateway, which holds shims' connections", Args: cobra.NoArgs,
		Example: "  saltgate gateway --token sg1_... --listen :8080 --plain-http",
	}
	open, config := serviceFlags(cmd, identity.Gateway), gatewayFlags(cmd)
	var nats []string
	natsURLFlag(cmd, &nats)
	var c gateway.Config
	return daemonCommand(cmd, tuneHeap, func() (err error) {
		c, err = config()
		return err
	}, func(ctx context.Context, life daemon.Life) (err error) {
		c.Identity, err = open()
		if err != nil {
			return err
		}
		c.NATSURLs, c.Metrics, c.Ready = nats, life.Metrics, life.Ready
		return gateway.Run(ctx, c)
	})
}
