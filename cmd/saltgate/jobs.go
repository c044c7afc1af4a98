package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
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
		Example: "  saltgate jobs\n  saltgate jobs --outcome failed --function 'state.*'\n  saltgate jobs 20260301120000123456",
	}
	o, asJSON := consoleFlags(cmd), jsonFlag(cmd)
	request, flags := admin.JobsRequest{Details: true}, cmd.Flags()
	flags.StringVar(&request.Fleet, "fleet", "", "only this `fleet`")
	flags.IntVar(&request.Limit, "limit", 20, "`number` of jobs, newest last")
	flags.StringVar(&request.Minion, "minion", "", "only the jobs for the minion with this `id`")
	flags.StringVar((*string)(&request.Outcome), "outcome", "", "only the jobs in which a minion has this `verdict`, or failed")
	flags.StringVar(&request.Function, "function", "", "only the jobs whose function matches this `glob`")
	all := flags.Bool("all", false, "also Salt's own saltutil.find_job, and each part of a batch")
	cli.CommandLineOnly(cmd, "minion", "outcome", "function", "all")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return showJob(o, request.Fleet, args[0], *asJSON)
		}
		request.Fold = !*all
		jobs, err := newestJobs(o, request)
		if err != nil {
			return err
		}
		return cli.List(cmd.OutOrStdout(), *asJSON, jobs, []string{"JID", "FLEET", "BRIDGE", "ISSUED", "EXPIRES", "FUNCTION", "OUTCOME"}, jobRow)
	}
	cmd.AddCommand(cancelCommand())
	return cmd
}

func jobRow(j admin.Job) []string {
	var outcomes []string
	for _, outcome := range admin.Outcomes() {
		if n := j.Outcomes[outcome]; n > 0 {
			outcomes = append(outcomes, fmt.Sprint(n, " ", outcome))
		}
	}
	return []string{j.JID, j.Fleet, j.Bridge, cli.Time(j.Issued), cli.Time(j.Expires), j.Title(), strings.Join(outcomes, ", ")}
}

// newestJobs returns them oldest first.
func newestJobs(o *person, request admin.JobsRequest) ([]admin.Job, error) {
	if request.Limit < 1 {
		return nil, fault.New("pass --limit 1 or more", "a limit of %d shows nothing", request.Limit)
	}
	jobs, err := gatherJobs(request, func(r admin.JobsRequest) (caapi.Page[admin.Job], error) { return ask(o, admin.ListJobs, r) })
	return orFromNATS(o, jobs, err, func(ctx context.Context, w *admin.Watch) ([]admin.Job, error) {
		return gatherJobs(request, func(r admin.JobsRequest) (caapi.Page[admin.Job], error) { return w.Ledger.List(ctx, r, nil) })
	})
}

func gatherJobs(request admin.JobsRequest, list func(admin.JobsRequest) (caapi.Page[admin.Job], error)) (jobs []admin.Job, err error) {
	var found atomic.Int64
	stop := cli.Working(func() string { return fmt.Sprint(found.Load(), " jobs found") })
	defer stop()
	for wanted := request.Limit; ; {
		request.Limit = min(wanted-len(jobs), caapi.DefaultLimit)
		page, err := list(request)
		jobs, request.Cursor = append(jobs, page.Items...), page.Next
		found.Store(int64(len(jobs)))
		if err != nil || page.Next == "" || len(jobs) >= wanted {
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
	job, err := ask(o, admin.GetJob, admin.ResultsRequest{JobRequest: jobRequest(fleet, jid)})
	job, err = orFromNATS(o, job, err, func(ctx context.Context, w *admin.Watch) (admin.Job, error) { return w.Ledger.Job(ctx, fleet, jid) })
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
		if err := showJob(o, *fleet, args[0], *asJSON); err != nil {
			return fmt.Errorf("the job is cancelled, but cannot be shown: %w", err)
		}
		return nil
	}
	return cmd
}
