package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

func jobsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "jobs [JID]", Short: "List recent jobs, or show each minion's verdict and return for one", Args: cobra.MaximumNArgs(1),
		Example: "  saltgate jobs\n  saltgate jobs 20260301120000123456",
	}
	o, asJSON := consoleFlags(cmd), jsonFlag(cmd)
	fleet := cmd.Flags().String("fleet", "", "only this `fleet`")
	limit := cmd.Flags().Int("limit", 20, "`number` of jobs, newest last")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return o.console(func(c *admin.Console) error {
			if len(args) > 0 {
				return showJob(o, c, *fleet, args[0], *asJSON)
			}
			jobs, err := c.Jobs(cmd.Context(), *fleet, *limit)
			if err != nil {
				return err
			}
			return cli.List(cmd.OutOrStdout(), *asJSON, jobs, []string{"JID", "FLEET", "BRIDGE", "ISSUED", "EXPIRES"}, func(j admin.Job) []string {
				return []string{j.JID, j.Fleet, j.Bridge, cli.Time(j.Issued), cli.Time(j.Expires)}
			})
		})
	}
	cmd.AddCommand(cancelCommand())
	return cmd
}

// maxShown is how much of a return the table has.
const maxShown = 100

func showJob(o *operator, c *admin.Console, fleet, jid string, asJSON bool) error {
	job, err := findJob(o, c, fleet, jid)
	if err != nil {
		return err
	}
	if asJSON {
		return cli.JSON(o.cmd.OutOrStdout(), job)
	}
	return cli.List(o.cmd.OutOrStdout(), false, job.Minions, []string{"MINION", "VERDICT", "RETCODE", "RETURN"}, verdictRow)
}

// findJob has the verdicts from NATS, and the returns from the CA, which alone can open those for an admin.
func findJob(o *operator, c *admin.Console, fleet, jid string) (admin.Job, error) {
	job, notQueued := c.Job(o.cmd.Context(), fleet, jid)
	if errors.Is(notQueued, admin.ErrNoJob) { // a runner is in the history alone
		job = admin.Job{JID: jid, Fleet: cmp.Or(fleet, identity.DefaultFleet)}
	} else if notQueued != nil {
		return job, notQueued
	}
	results, err := ask(o, caapi.Results, caapi.ResultsRequest{Fleet: job.Fleet, JID: jid})
	if notQueued != nil && results.Function == nil {
		return job, notQueued
	}
	if err != nil {
		slog.Warn("the job's returns are left out", fault.Attr(err))
	}
	job.AddResults(results)
	return job, nil
}

func verdictRow(v admin.Verdict) []string {
	retcode, shown := "", string(v.Return)
	if v.Retcode != nil {
		retcode = fmt.Sprint(*v.Retcode)
	}
	if utf8.RuneCountInString(shown) > maxShown {
		shown = fmt.Sprintf("%.*s... (--json has all)", maxShown, shown)
	}
	if v.TooLarge {
		shown = "(too large; use salt-run jobs.lookup_jid)"
	}
	return []string{v.ID, string(v.Verdict), retcode, shown}
}

func cancelCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "cancel JID", Short: "Keep a job from the minions that it still waits for", Args: cobra.ExactArgs(1),
		Example: "  saltgate jobs cancel 20260301120000123456",
	}
	o, asJSON := consoleFlags(cmd), jsonFlag(cmd)
	fleet := cmd.Flags().String("fleet", "", "`fleet` of the job")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return o.console(func(c *admin.Console) error {
			if err := c.Cancel(cmd.Context(), *fleet, args[0]); err != nil {
				return err
			}
			return showJob(o, c, *fleet, args[0], *asJSON)
		})
	}
	return cmd
}
