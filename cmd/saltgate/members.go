package main

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

func fleetCell(name identity.Name) string { return strings.TrimPrefix(name.Fleet, identity.NoFleet) }

func allFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("all", false, "show also those that were terminated, timed out or left")
}

func listMembers(o *person, match caapi.Selector) ([]caapi.Entry, error) {
	return askAll(o, caapi.List, caapi.ListRequest{Selector: match, Paging: caapi.Paging{Limit: pageSize}})
}

func listCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the roster, and pending requests",
		Args:    cobra.NoArgs,
		Example: "  saltgate ca list --role minion",
	}
	o, match, asJSON := personFlags(cmd), selectorFlags(cmd), jsonFlag(cmd)
	all := allFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		entries, err := listMembers(o, *match)
		if err != nil {
			return err
		}
		entries = slices.DeleteFunc(entries, func(e caapi.Entry) bool { return e.Exit != "" && !*all })
		return cli.List(
			cmd.OutOrStdout(),
			*asJSON,
			entries,
			[]string{"ID", "ROLE", "FLEET", "STATE", "EXPIRES", "FINGERPRINT"},
			func(e caapi.Entry) []string {
				if e.By != "" { // it is compared only before it is accepted
					e.Finger = ""
				}
				return []string{e.ID, string(e.Role), fleetCell(e.Name), string(e.State), cli.Time(e.Expires), e.Finger}
			},
		)
	}
	return cmd
}

func inspectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "inspect ID",
		Short:   "Show one member of the roster, and its latest certificate",
		Args:    cobra.ExactArgs(1),
		Example: "  saltgate ca inspect web1",
	}
	o, match, asJSON := personFlags(cmd), selectorFlags(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		match.ID = args[0]
		entries, err := listMembers(o, *match)
		switch {
		case err != nil:
			return err
		case len(entries) == 0 || match.ID == "":
			return fault.New("see `saltgate ca list`", "nobody on the roster has the id %.80q", match.ID)
		case entries[len(entries)-1].Name != entries[0].Name:
			return fault.New("add --fleet or --role", "that could be %s or %s", entries[0].Name, entries[len(entries)-1].Name)
		case *asJSON:
			return cli.JSON(cmd.OutOrStdout(), entries[0])
		}
		e := entries[0]
		rows := [][]string{
			{"id", e.ID}, {"role", string(e.Role)}, {"fleet", fleetCell(e.Name)}, {"state", string(e.State)}, {"since", cli.Time(e.Changed)},
			{"reason", e.Reason}, {"enrolled", cli.Time(e.Enrolled)}, {"token", e.Token}, {"key sha256", e.Key},
			{"serial", e.Serial}, {"expires", cli.Time(e.Expires)},
		}
		more := [][]string{
			{"by", string(e.By)}, {"account", e.Account}, {"group", e.Group}, {"instance", e.Instance}, {"issuer", e.Issuer}, {"subject", e.Subject},
			{"fingerprint", e.Finger}, {"from", e.From}, {"trial ends", cli.Time(e.Trial)},
		}
		if e.Parent != "" {
			more = append(more, []string{"deltaproxy", e.Parent})
		}
		if e.Mandate != "" {
			more = append(more, []string{"mandate", string(e.Mandate)})
		}
		if e.Ephemeral > 0 {
			more = append(more, []string{"ephemeral", (time.Duration(e.Ephemeral) * time.Second).String()})
		}
		return cli.Table(cmd.OutOrStdout(), append(rows, slices.DeleteFunc(more, func(row []string) bool { return row[1] == "" })...))
	}
	return cmd
}

func revokeCommand() *cobra.Command {
	var req caapi.ChangeRequest
	cmd := changeCommand(caapi.Revoke, &req, &cobra.Command{
		Use: "revoke ID", Short: "Cut a minion, gateway, bridge, NATS node or person off for good", Example: "  saltgate ca revoke web1 --reason stolen",
	})
	cmd.Flags().BoolVar(&req.HandBack, "hand-back", false, "treat it as having left: masters accept an adopted minion's own key again")
	cli.CommandLineOnly(cmd, "hand-back")
	return cmd
}

func restoreCommand() *cobra.Command {
	return changeCommand(caapi.Restore, &caapi.ChangeRequest{}, &cobra.Command{
		Use: "restore ID", Short: "Let back a minion whose key salt-key deleted", Example: "  saltgate ca restore web1",
		Long: `Let back a minion whose key salt-key deleted. To recover the CA from a backup, use "saltgate restore".`,
	})
}

func changeCommand(method caapi.Method[caapi.ChangeRequest, caapi.Entry], req *caapi.ChangeRequest, cmd *cobra.Command) *cobra.Command {
	o, match := personFlags(cmd), selectorFlags(cmd)
	cmd.Flags().StringVar(&req.Reason, "reason", "", "`text` for the roster and the audit record")
	cmd.Args = cobra.ExactArgs(1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		match.ID = args[0]
		req.Selector = *match
		e, err := ask(o, method, *req)
		if err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), e.Name, "is", e.State)
		if e.Role == identity.Admin {
			warnOfRevokedNodes(o, e.ID)
		}
		return nil
	}
	return cmd
}

// warnOfRevokedNodes names the NATS nodes that have ended with an admin.
func warnOfRevokedNodes(o *person, admin string) {
	nodes, err := listMembers(o, caapi.Selector{Role: identity.NATS})
	if err != nil { // an admin may have revoked itself
		slog.Warn("NATS nodes that this admin issued are revoked too", "hint", "see `saltgate ca list --role nats`")
	}
	for _, node := range nodes {
		if node.Issuer == admin && node.State == record.Revoked {
			slog.Warn("a NATS node that this admin issued is revoked too, and serves until its certificate expires",
				"node", node.ID, "expires", cli.Time(node.Expires), "hint", "give it a new key with `saltgate ca issue --role nats`")
		}
	}
}

func deletionsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "deletions", Short: "List mass deletions by salt-key, and undo one or make it final", Args: cobra.NoArgs,
		Example: "  saltgate ca deletions\n  saltgate ca deletions --dismiss k3f9x2ab",
	}
	o, asJSON := personFlags(cmd), jsonFlag(cmd)
	confirm := cmd.Flags().String("confirm", "", "make the deletion with this `id` final")
	dismiss := cmd.Flags().String("dismiss", "", "let back the minions of the deletion with this `id`")
	cmd.MarkFlagsMutuallyExclusive("confirm", "dismiss")
	cli.CommandLineOnly(cmd, "confirm", "dismiss")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if id := *confirm + *dismiss; id != "" {
			if _, err := ask(o, caapi.Decide, caapi.Decision{ID: id, Confirm: *confirm != ""}); err != nil {
				return err
			}
		}
		waiting, err := askAll(o, caapi.Deletions, query(""))
		if err != nil {
			return err
		}
		return cli.List(
			cmd.OutOrStdout(),
			*asJSON,
			waiting,
			[]string{"ID", "TIME", "FLEET", "BRIDGE", "COUNT", "MINIONS"},
			func(d caapi.Deletion) []string {
				return []string{
					d.ID,
					cli.Time(d.Time),
					d.Fleet,
					d.Bridge,
					fmt.Sprint(len(d.Minions)),
					fmt.Sprintf("%.60s", strings.Join(d.Minions, " ")),
				}
			},
		)
	}
	return cmd
}
