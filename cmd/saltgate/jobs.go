package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/shared/admin"
)

func jobsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "jobs [JID]", Short: "List recent jobs, or show what became of one at each minion", Args: cobra.MaximumNArgs(1),
		Example: "  saltgate jobs\n  saltgate jobs 20260301120000123456",
	}
	o, asJSON := consoleFlags(cmd), jsonFlag(cmd)
	fleet := cmd.Flags().String("fleet", "", "only this `fleet`")
	limit := cmd.Flags().Int("limit", 20, "`number` of jobs, newest last")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return o.console(func(c *admin.Console) error {
			if len(args) > 0 {
				return showJob(cmd, c, *fleet, args[0], *asJSON)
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

func showJob(cmd *cobra.Command, c *admin.Console, fleet, jid string, asJSON bool) error {
	job, err := c.Job(cmd.Context(), fleet, jid)
	if err != nil {
		return err
	}
	if asJSON {
		return cli.JSON(cmd.OutOrStdout(), job)
	}
	return cli.List(cmd.OutOrStdout(), false, job.Minions, []string{"MINION", "VERDICT", "RETCODE"}, func(v admin.Verdict) []string {
		row := []string{v.ID, string(v.Verdict), ""}
		if v.Retcode != nil {
			row[2] = fmt.Sprint(*v.Retcode)
		}
		return row
	})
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
			return showJob(cmd, c, *fleet, args[0], *asJSON)
		})
	}
	return cmd
}
