package main

import (
	"context"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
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
		if len(args) > 0 {
			return showJob(o, *fleet, args[0], *asJSON)
		}
		jobs, err := newestJobs(o, *fleet, *limit)
		if err != nil {
			return err
		}
		return cli.List(cmd.OutOrStdout(), *asJSON, jobs, []string{"JID", "FLEET", "BRIDGE", "ISSUED", "EXPIRES"}, func(j admin.Job) []string {
			return []string{j.JID, j.Fleet, j.Bridge, cli.Time(j.Issued), cli.Time(j.Expires)}
		})
	}
	cmd.AddCommand(cancelCommand())
	return cmd
}

// newestJobs returns them oldest first.
func newestJobs(o *person, fleet string, limit int) (jobs []admin.Job, err error) {
	if limit < 1 {
		return nil, fault.New("pass --limit 1 or more", "a limit of %d shows nothing", limit)
	}
	for q := query(fleet); ; {
		q.Limit = min(limit-len(jobs), pageSize)
		page, err := ask(o, admin.ListJobs, q)
		page, err = orFromNATS(o, page, err, func(ctx context.Context, c *admin.Console) (caapi.Page[admin.Job], error) { return c.Jobs(ctx, q) })
		jobs, q.Cursor = append(jobs, page.Items...), page.Next
		if err != nil || page.Next == "" || len(jobs) >= limit {
			slices.Reverse(jobs)
			return jobs, err
		}
	}
}

func jobRequest(fleet, jid string) admin.JobRequest {
	return admin.JobRequest{InFleet: caapi.InFleet{Fleet: fleet}, JID: jid}
}

// maxShown is how much of a return the table has.
const maxShown = 100

func showJob(o *person, fleet, jid string, asJSON bool) error {
	job, err := ask(o, admin.GetJob, jobRequest(fleet, jid))
	job, err = orFromNATS(o, job, err, func(ctx context.Context, c *admin.Console) (admin.Job, error) { return c.Job(ctx, fleet, jid) })
	if err != nil {
		return err
	}
	if job.NoReturns != "" {
		o.cmd.PrintErrf("The returns are left out: %q\n", job.NoReturns)
	}
	if asJSON {
		return cli.JSON(o.cmd.OutOrStdout(), job)
	}
	return cli.List(o.cmd.OutOrStdout(), false, job.Minions, []string{"MINION", "VERDICT", "RETCODE", "RETURN"}, verdictRow)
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
		if _, err := ask(o, admin.CancelJob, jobRequest(*fleet, args[0])); err != nil {
			return err
		}
		return showJob(o, *fleet, args[0], *asJSON)
	}
	return cmd
}
