package joinflags

import (
	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/address"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

// Network puts the flags on cmd that say how to reach the gateways.
func Network(cmd *cobra.Command) func() (tunnel.Options, error) {
	var o tunnel.Options
	flags := cmd.Flags()
	proxy := cli.Secret(
		cmd, "proxy", "`URL` of an http, https or socks5 proxy, with user:password@ if need be, or \"none\" (default: HTTPS_PROXY)",
	)
	flags.StringVar(&o.NoProxy, "no-proxy", "", "`list` of names and networks to reach directly (default: NO_PROXY)")
	flags.StringVar(&o.ProxyCA, "proxy-ca", "", "PEM `file` with the root of a proxy that inspects TLS, or has an https URL")
	flags.StringVar(
		&o.BalancerCA,
		"balancer-ca",
		"",
		"PEM `file`, or \"system\", to check a balancer that ends TLS; the mutual TLS inside is always checked",
	)
	cli.Checked(cmd, &o.Source, "source", "", "`address` or interface to dial from", address.CheckSource)
	return func() (_ tunnel.Options, err error) {
		o.Proxy, err = proxy()
		return o, err
	}
}
