package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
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
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/health"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

const (
	caTime   = 5 * time.Second
	natsTime = 8 * time.Second
)

// checkup is one run of the centre's doctor.
type checkup struct {
	*person
	admin.Checkup
	urls   []string
	idle   time.Duration
	dialer tunnel.Dialer
}

// diagnosis is the walk, and the answer that status gives too.
type diagnosis struct {
	doctor.Report
	Health health.Health `json:"health,omitzero"`
}

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "doctor", Short: "Prove with a real job that minions can be commanded, or name the first fault", Args: cobra.NoArgs,
		Long: `Check the CA, NATS, gateways, bridges, masters, their files and the gateways' URLs. Then have each master
publish test.echo "saltgate doctor" to a few minions, and time each hop. It names the first fault with its
evidence and the fix.

The exit status is 0 with no fault, 3 for one on a host, 4 on the way, and 5 at the centre.`,
		Example: "  saltgate doctor\n  saltgate doctor --fleet staging --minion web1\n  saltgate doctor --idle-limit 2m   # also measure the balancer's",
	}
	c := checkup{person: consoleFlags(cmd)}
	asJSON, network := jsonFlag(cmd), joinflags.Network(cmd)
	cli.Strings(cmd, &c.urls, "url", "`URL` of the gateways to check, in place of the fleets' own", tunnel.CheckURL)
	cli.Duration(cmd, &c.Wait, "wait", 10*time.Second, "time for the masters to hash their files")
	cli.Duration(cmd, &c.idle, "idle-limit", 0, "measure how long a connection may be silent, for up to this long")
	cmd.Flags().StringVar(&c.Fleet, "fleet", "", "only this `fleet`")
	cmd.Flags().StringVar(&c.Minion, "minion", "", "`id` of the minion to send the job to")
	cli.CommandLineOnly(cmd, "idle-limit", "fleet", "minion")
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
		keeper, err := c.identity()
		if err != nil {
			return err
		}
		if keeper.Current().Name.Role != identity.Admin && (c.idle != 0 || len(c.urls) > 0) {
			return fault.New("leave them out, or run `saltgate-shim doctor` on a host", "--url and --idle-limit are for admins")
		}
		d, err := c.run(cmd.Context(), keeper)
		if err != nil || cmd.Context().Err() != nil {
			return cmp.Or(cmd.Context().Err(), err)
		}
		return d.print(cmd.OutOrStdout(), *asJSON)
	}
	return cmd
}

func (d diagnosis) print(w io.Writer, asJSON bool) error {
	switch {
	case asJSON:
		if err := cli.JSON(w, d); err != nil {
			return err
		}
	case d.Healthy && d.Health.State != health.Well:
		d.PrintSteps(w, cli.Printable)
		fmt.Fprintln(w)
		printHealth(w, d.Health)
	default:
		d.Print(w, cli.Printable)
	}
	if d.Healthy {
		return nil
	}
	return cli.Exit(d.Status())
}

// askCA also reports whether one runs, although it may have failed to answer.
func askCA(ctx context.Context, keeper *enrol.Keeper) (fleets []caapi.Fleet, runs bool, err error) {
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
	return all.Items, runs, fault.CADown.Wrap(fault.WithHint(err, "see the CA's log and load, and the firewalls between this host and it"))
}

// run returns an error only for a question that has no answer.
func (c checkup) run(ctx context.Context, keeper *enrol.Keeper) (d diagnosis, err error) {
	fleets := c.reachCentre(ctx, keeper, &d)
	if !d.Healthy {
		return d, nil
	}
	c.CA = keeper.Client()
	if err := c.Begin(ctx); err != nil {
		return d, err
	}
	d.Health = c.Status.Health
	edge, urls := admin.Edge{Dialer: c.dialer, Self: keeper.Current()}, c.urlsToCheck(keeper, fleets)
	walk := []func(){
		func() { c.ExamineCentre(ctx, &d.Report) },
		func() { edge.Examine(ctx, urls, &d.Report) },
		func() { err = c.TryJobs(ctx, &d.Report) },
		func() { c.End(&d.Report) },
	}
	if c.idle != 0 {
		walk = append(walk, func() { edge.MeasureIdle(ctx, urls, c.idle, &d.Report) })
	}
	for i := 0; i < len(walk) && d.Healthy && err == nil; i++ {
		walk[i]()
	}
	return d, err
}

func (c checkup) reachCentre(ctx context.Context, keeper *enrol.Keeper, d *diagnosis) []caapi.Fleet {
	fail := func(step doctor.Step, err error) {
		d.Fail(step, err)
		d.Health = health.Of(health.Unknown, err)
	}
	fleets, runs, caErr := askCA(ctx, keeper)
	isAdmin := keeper.Current().Name.Role == identity.Admin
	switch {
	case caErr == nil:
		d.Passf(doctor.CA, "it admits %s, and has %d fleet(s)", keeper.Current().Name, len(fleets))
	case !isAdmin, !runs, fault.CauseOf(caErr) != fault.CADown:
		fail(doctor.CA, caErr)
		return nil
	}
	if !isAdmin {
		return fleets
	}
	evidence, err := c.readNATS(ctx, keeper)
	switch {
	case err != nil && caErr != nil:
		d.Pass(doctor.CA, "it runs, and cannot answer without NATS")
		fail(doctor.NATS, fault.NATSDown.Wrap(err))
	case err != nil:
		fail(doctor.NATS, fault.NATSDown.Wrap(err))
	case caErr != nil:
		fail(doctor.CA, caErr)
	default:
		d.Pass(doctor.NATS, evidence)
	}
	return fleets
}

func (c checkup) readNATS(ctx context.Context, keeper *enrol.Keeper) (evidence string, err error) {
	ctx, cancel := context.WithTimeout(ctx, natsTime)
	defer cancel()
	dial, cancel := context.WithTimeout(ctx, caTime)
	defer cancel()
	conn, err := bus.Connect(dial, c.natsURLs(keeper), keeper.Current, slog.New(slog.DiscardHandler))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	records, err := conn.Count(ctx, bus.Reader{Stream: bus.RosterStream, Filter: bus.Roster(bus.Any)})
	if err != nil {
		return "", fault.New("start NATS; a cluster needs most of its nodes", "read the stream of the roster: %w", err)
	}
	return fmt.Sprintf("%s has the roster, with %d record(s)", conn.ConnectedUrlRedacted(), records), nil
}

// urlsToCheck returns none for an operator, whose call to the CA has just come that way.
func (c checkup) urlsToCheck(keeper *enrol.Keeper, fleets []caapi.Fleet) []string {
	if len(c.urls) > 0 || keeper.Current().Name.Role != identity.Admin {
		return c.urls
	}
	var all [][]string
	for _, f := range fleets {
		if f.State == caapi.FleetActive && cmp.Or(c.Fleet, f.Name) == f.Name {
			all = append(all, f.URLs)
		}
	}
	return enrol.Unique(all...)
}
