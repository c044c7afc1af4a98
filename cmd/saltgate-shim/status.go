package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/timespan"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/minionshim"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Show whether the minion can be reached, and why not",
		Args:    cobra.NoArgs,
		Example: "  saltgate-shim status",
	}
	dirFlag(cmd, new(string))
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dir, err := serviceDir(cmd)
		if err != nil {
			return err
		}
		s, err := minionshim.ReadStatus(dir)
		if err != nil {
			return err
		}
		if *asJSON {
			return cli.JSON(cmd.OutOrStdout(), s)
		}
		rows := [][]string{{"id", s.ID}, {"fleet", s.Fleet}, {"certificate expires", cli.Time(s.Expires)}}
		if s.Version != "" {
			rows = append(rows, []string{"version", s.Version})
		}
		if s.Upgrading {
			rows = append(rows, []string{"upgrade", "under way"})
		}
		if s.RolledBack != "" {
			rows = append(rows, []string{"upgrade", s.RolledBack})
		}
		if s.Pending != "" {
			rows = append(rows, []string{"pending, with the key", s.Pending})
		}
		if !s.Trial.IsZero() {
			rows = append(rows, []string{"adopted on trial until", cli.Time(s.Trial)})
		}
		if s.Connected {
			rows = append(rows,
				[]string{"gateway", fmt.Sprintf("%s at %s (%s TLS) since %s", s.Gateway, s.URL, s.Mode, cli.Time(s.Since))},
				[]string{"ready bridges", strings.Join(s.Bridges, " ")})
		}
		if s.Running {
			rows = append(rows,
				[]string{"waiting jobs", fmt.Sprint(s.WaitingJobs)},
				[]string{"outbox", fmt.Sprintf("%d message(s), %d KiB", s.OutboxMessages, s.OutboxBytes>>10)})
		}
		if s.OutboxSetAside > 0 {
			rows = append(rows, []string{"set aside", fmt.Sprintf("%d message(s); see `saltgate-shim outbox`", s.OutboxSetAside)})
		}
		if s.ClockSkew != 0 {
			rows = append(rows, []string{"clock", timespan.Skew(time.Duration(s.ClockSkew) * time.Second)})
		}
		if s.Problem != "" {
			rows = append(rows, []string{"problem", s.Problem}, []string{"cause", string(s.Cause)}, []string{"hint", s.Hint})
		}
		return cli.Table(cmd.OutOrStdout(), rows)
	}
	return cmd
}
