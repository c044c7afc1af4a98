package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

func fleetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "fleet [NAME]", Short: "Show the fleets, or one's use of its quotas, or change its settings or keys", Args: cobra.MaximumNArgs(1),
		Example: "  saltgate ca fleet\n  saltgate ca fleet laptops --job-expiry 8h\n  saltgate ca fleet default --rotate",
	}
	req := caapi.FleetRequest{Fleet: identity.DefaultFleet}
	o, asJSON := personFlags(cmd), jsonFlag(cmd)
	cli.Duration(cmd, (*time.Duration)(&req.JobExpiry), "job-expiry", 0, "how long a job waits for a minion that is away (at first 1m)")
	cli.Strings(cmd, &req.URLs, "url", "`URL` that the fleet's shims dial; one for each region", tunnel.CheckURL)
	cmd.Flags().BoolVar(&req.ResetURLs, "reset-urls", false, "go back to the URLs of \"ca serve\"")
	cmd.Flags().BoolVar(&req.Rotate, "rotate", false, "change the fleet's request key and job key now")
	spread := cmd.Flags().Bool("spread-requests", false, "let any master serve a job's files and pillar; only for masters that share both")
	history := cmd.Flags().Uint32("history-mib", 0, "`size` of the fleet's job history, beyond which the oldest jobs go (at first 512)")
	cmd.MarkFlagsMutuallyExclusive("url", "reset-urls")
	changes := []string{"job-expiry", "url", "reset-urls", "rotate", "spread-requests", "history-mib"}
	quotas := quotaFlags(cmd)
	changes = append(changes, quotas.names()...)
	cli.CommandLineOnly(cmd, changes...)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if len(args) > 0 {
			req.Fleet = args[0]
		}
		if cmd.Flags().Changed("job-expiry") && req.JobExpiry == 0 {
			return fault.New("pass a --job-expiry from 1s to 7d", "a job needs some time to arrive")
		}
		if cmd.Flags().Changed("history-mib") && *history == 0 {
			return fault.New("pass a --history-mib of 1 or more", "the history needs some room")
		}
		req.HistoryBytes = int64(*history) << 20
		req.Quotas, err = quotas.read(cmd)
		if err != nil {
			return err
		}
		if cmd.Flags().Changed("spread-requests") {
			req.SpreadRequests = spread
		}
		if slices.ContainsFunc(changes, cmd.Flags().Changed) {
			if _, err := ask(o, caapi.SetFleet, req); err != nil {
				return err
			}
		}
		fleets, err := askAll(o, caapi.Fleets, query(strings.Join(args, "")))
		if err != nil {
			return err
		}
		if len(fleets) == 0 {
			return fault.New("see `saltgate fleets list`", "there is no fleet %.80q", req.Fleet)
		}
		if len(args) == 0 {
			return cli.List(cmd.OutOrStdout(), *asJSON, fleets, fleetColumns(), fleetRow)
		}
		used, err := ask(o, admin.GetUsage, caapi.InFleet{Fleet: req.Fleet})
		if err != nil {
			return err
		}
		return showUsage(cmd.OutOrStdout(), *asJSON, fleetUsage{fleets[0], used})
	}
	return cmd
}

func fleetColumns() []string {
	return []string{"FLEET", "JOB EXPIRY", "KEYS", "ROTATED", "URLS", "REQUESTS", "HISTORY"}
}

func fleetRow(f caapi.Fleet) []string {
	expiry := time.Duration(f.JobExpiry * float64(time.Second))
	requests := "to the job's master"
	if f.SpreadRequests {
		requests = "spread"
	}
	keys := fmt.Sprintf("%d.%d", f.FleetEpoch, f.JobEpoch)
	history := fmt.Sprint(f.HistoryBytes>>20, " MiB")
	return []string{f.Name, expiry.String(), keys, cli.Time(f.Rotated), strings.Join(f.URLs, " "), requests, history}
}
