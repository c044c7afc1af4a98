package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/bridge"
	"github.com/saltgate/saltgate/ca"
	"github.com/saltgate/saltgate/cmd/saltgate/internal/backup"
	"github.com/saltgate/saltgate/cmd/saltgate/internal/page"
	"github.com/saltgate/saltgate/gateway"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/command/daemon"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/enrol"
)

// masterWait is how long `up` holds its last line back for the bridge's.
const masterWait = 3 * time.Second

func upCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run NATS, the CA, a gateway and, with --master-config, a bridge in one process",
		Args:  cobra.NoArgs,
		Long: "Run NATS, the CA, a gateway and, with --master-config, a bridge in one process.\n" +
			"The first run creates the CA and an admin's identity in --dir.",
		Example: "  saltgate up --url https://salt.example.com:8443 --master-config /etc/salt",
	}
	var all together
	caConfig, gatewayConfig, site := serveFlags(cmd), gatewayFlags(cmd), pageFlags(cmd, "")
	bridgeFlags(cmd, &all.bridge, "")
	scheduleFlags(cmd, &all.backups)
	return daemonCommand(cmd, tuneHeap, func() error {
		var err1, err2, err3 error
		all.ca, err1 = caConfig()
		all.gateway, err2 = gatewayConfig()
		all.page, err3 = site()
		return cmp.Or(err1, err2, err3, all.backups.Check(), checkMaster(cmd, all.bridge))
	}, func(ctx context.Context, life daemon.Life) error {
		all.life = life
		if err := all.prepare(ctx); err != nil {
			return err
		}
		return all.run(ctx, func(ctx context.Context) error {
			return all.runEdges(ctx, func() {
				fmt.Fprintf(
					cmd.OutOrStdout(),
					"Saltgate is up. Make a token for a minion with:\n  %s\n",
					cli.Next("ca", "token", "--dir", all.ca.Dir.Path),
				)
				life.Ready()
			})
		})
	})
}

// together is the CA, and the parts that run in its process.
type together struct {
	life    daemon.Life
	ca      ca.Config
	page    page.Access
	backups backup.Schedule
	gateway gateway.Config
	bridge  bridge.Config
}

func (t *together) prepare(ctx context.Context) error {
	t.ca.Locals = []identity.Role{identity.Gateway}
	if t.bridge.MasterConfig != "" {
		t.ca.Locals = append(t.ca.Locals, identity.Bridge)
	}
	t.ca.Dir.KeepSpares(t.ca.Log)
	_, err := t.ca.Dir.Trust()
	if !errors.Is(err, ca.ErrNone) {
		return err
	}
	if t.ca.Dir.HasRequest() {
		return fault.New("run `saltgate ca install`", "%s has a request for an intermediate, which has yet to be installed", t.ca.Dir.Path)
	}
	if len(t.ca.Advertise.URLs) == 0 {
		return fault.New("pass it like --url https://salt.example.com", "the first run needs the URL at which minions reach the gateways")
	}
	return t.ca.Dir.Init(ctx, t.ca.Advertise.URLs, ca.Root{}, "")
}

// run starts others once the CA serves. It stops the CA and NATS last, as they
// need those to drain.
func (t *together) run(ctx context.Context, others func(context.Context) error) error {
	centre, stopCentre := context.WithCancel(context.WithoutCancel(ctx))
	defer stopCentre()
	serving := make(chan *admin.Watch, 1)
	t.ca.Metrics, t.ca.Ready = t.life.Metrics, func(watch *admin.Watch) { serving <- watch }
	parts, ctx := errgroup.WithContext(ctx)
	parts.Go(func() error { return ca.Serve(centre, t.ca) })
	parts.Go(func() error {
		defer stopCentre()
		var watch *admin.Watch
		select {
		case watch = <-serving:
		case <-ctx.Done():
			return nil // the CA has the cause, if there is one
		}
		backups := task.NewGroup(ctx)
		defer backups.Stop()
		backups.Go(func(ctx context.Context) { t.backups.Run(ctx, t.ca.Dir, t.life.Metrics.Part("ca"), t.ca.Log) })
		if t.page.Listen != "" {
			keeper, err := t.open(ctx, identity.Admin)
			if err != nil {
				return err
			}
			stop, err := startPage(ctx, t.life, t.page, keeper, watch)
			if err != nil {
				return err
			}
			defer stop()
		}
		return others(ctx)
	})
	return parts.Wait()
}

func (t *together) open(ctx context.Context, role identity.Role) (*enrol.Keeper, error) {
	return enrol.Service{Dir: t.ca.Dir.LocalDir(role), Role: role, Log: slog.With("part", role)}.Open(ctx)
}

// runEdges calls up once minions can join.
func (t *together) runEdges(ctx context.Context, up func()) (err error) {
	t.gateway.Identity, err = t.open(ctx, identity.Gateway)
	if err != nil {
		return err
	}
	t.gateway.Log, t.gateway.Metrics, t.gateway.Ready = t.gateway.Identity.Log, t.life.Metrics, up
	if t.bridge.MasterConfig == "" {
		return gateway.Run(ctx, t.gateway)
	}
	t.bridge.Identity, err = t.open(ctx, identity.Bridge)
	if err != nil {
		return err
	}
	t.bridge.Log, t.bridge.Metrics = t.bridge.Identity.Log, t.life.Metrics
	t.bridge.Region, t.bridge.Drain, t.bridge.Software = t.gateway.Region, t.gateway.Drain, t.gateway.Software
	edges, ctx := errgroup.WithContext(ctx)
	settled, ready := context.WithTimeout(ctx, masterWait)
	defer ready()
	t.bridge.Ready, t.gateway.Ready = ready, func() {
		edges.Go(func() error {
			<-settled.Done()
			if ctx.Err() == nil {
				up()
			}
			return nil
		})
	}
	// The gateway stops last, as the master's unfinished jobs need it.
	open, closeGateway := context.WithCancel(context.WithoutCancel(ctx))
	defer closeGateway()
	edges.Go(func() error { return gateway.Run(open, t.gateway) })
	edges.Go(func() error {
		defer closeGateway()
		return bridge.Run(ctx, t.bridge)
	})
	return edges.Wait()
}
