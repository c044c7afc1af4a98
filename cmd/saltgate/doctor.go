package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/doctor"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/command/joinflags"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

const (
	caTime   = 5 * time.Second
	natsTime = 8 * time.Second
)

// checkup is one run of the centre's doctor.
type checkup struct {
	*person
	urls       []string
	wait, idle time.Duration
	dialer     tunnel.Dialer
}

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "doctor", Short: "Check the centre and the way to its gateways, and name the first fault", Args: cobra.NoArgs,
		Long: `Check the CA, NATS, gateways, bridges, masters, their files and the gateways' URLs, and name the
first fault with its evidence and the fix.

The exit status is 0 with no fault, 3 for one on this host, 4 on the way, and 5 at the centre.`,
		Example: "  saltgate doctor\n  saltgate doctor --idle-limit 2m   # also measure the balancer's",
	}
	c := checkup{person: consoleFlags(cmd)}
	asJSON, network := jsonFlag(cmd), joinflags.Network(cmd)
	cli.Strings(cmd, &c.urls, "url", "`URL` of the gateways to check, in place of the fleets' own", tunnel.CheckURL)
	cli.Duration(cmd, &c.wait, "wait", 10*time.Second, "time for the masters to hash their files")
	cli.Duration(cmd, &c.idle, "idle-limit", 0, "measure how long a connection may be silent, for up to this long")
	cli.CommandLineOnly(cmd, "idle-limit")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		options, err := network()
		if c.idle != 0 && (c.idle < wire.Heartbeat || c.idle > wire.MaxQuiet) {
			err = fault.New(
				"pass one like 2m",
				"--idle-limit must be between %s, for which a shim may be silent, and %s",
				wire.Heartbeat, wire.MaxQuiet,
			)
		}
		if err != nil {
			return err
		}
		c.dialer, err = options.Dialer()
		if err != nil {
			return err
		}
		keeper, err := c.admin()
		if err != nil {
			return err
		}
		report := c.run(cmd.Context(), keeper)
		return cmp.Or(cmd.Context().Err(), cli.Report(cmd.OutOrStdout(), *asJSON, report))
	}
	return cmd
}

// askCA also reports whether one runs, although it may have failed to answer.
func askCA(ctx context.Context, keeper *enrol.Keeper) (fleets int, runs bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, caTime)
	defer cancel()
	client := keeper.Client()
	verify := client.TLS.VerifyConnection
	client.TLS.VerifyConnection = func(state tls.ConnectionState) error {
		err := verify(state)
		runs = runs || err == nil
		return err
	}
	all, err := caapi.Fleets.Call(ctx, client, query(""))
	switch {
	case errors.Is(err, identity.ErrClock):
		err = fault.Clock.Wrap(err)
	case errors.Is(err, identity.ErrForeign):
		err = fault.Foreign.Wrap(fault.WithHint(err, "check --ca-addr"))
	case errors.Is(err, caapi.ErrRefused):
		err = fault.NotOnRoster.Wrap(err)
	case errors.Is(err, net.ErrClosed), errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("the CA at %s gave no answer within %s", strings.Join(client.Route.Addresses, " or "), caTime)
	}
	return len(all.Items), runs, fault.CADown.Wrap(fault.WithHint(err, "see the CA's log and load, and the firewalls between this host and it"))
}

func (c checkup) run(ctx context.Context, keeper *enrol.Keeper) (r doctor.Report) {
	fleets, runs, caErr := askCA(ctx, keeper)
	switch {
	case caErr == nil:
		r.Passf(doctor.CA, "it admits %s, and has %d fleet(s)", keeper.Current().Name, fleets)
	case !runs || fault.CauseOf(caErr) != fault.CADown:
		r.Fail(doctor.CA, caErr)
		return r
	}
	opening, cancel := context.WithTimeout(ctx, natsTime)
	defer cancel()
	console, err := admin.Open(opening, c.natsURLs(keeper), keeper, slog.Default())
	if err != nil {
		if caErr != nil {
			r.Pass(doctor.CA, "it runs, and cannot answer without NATS")
		}
		r.Fail(doctor.NATS, fault.NATSDown.Wrap(err))
		return r
	}
	defer console.Close()
	if caErr != nil {
		r.Fail(doctor.CA, caErr)
		return r
	}
	if len(c.urls) == 0 {
		c.urls = console.URLs()
	}
	if console.Examine(ctx, c.wait, &r) {
		admin.Edge{Dialer: c.dialer, Self: keeper.Current()}.Examine(ctx, c.urls, c.idle, &r)
	}
	return r
}
