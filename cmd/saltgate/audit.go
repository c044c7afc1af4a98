package main

import (
	"encoding/json"
	"strings"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
)

func auditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "audit [ID]", Short: "Show what the CA has done and refused", Args: cobra.MaximumNArgs(1),
		Example: "  saltgate ca audit web1\n  saltgate ca audit --export > audit.jsonl",
	}
	var req caapi.AuditRequest
	o, asJSON := personFlags(cmd), jsonFlag(cmd)
	cmd.Flags().IntVar(&req.Limit, "limit", 100, "`number` of records, newest last")
	cmd.Flags().StringVar(&req.Fleet, "fleet", "", "only this `fleet`")
	export := cmd.Flags().Bool("export", false, "print every record as a line of JSON, and fail if any is forged or missing")
	writeOff := cmd.Flags().Bool("write-off", false, "first put a signed record in the place of those that are missing")
	cmd.MarkFlagsMutuallyExclusive("export", "limit")
	cli.CommandLineOnly(cmd, "fleet", "export", "write-off")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		req.ID = strings.Join(args, "")
		if *export && req.ID != "" {
			return fault.New("leave the id out", "--export prints every record")
		}
		if *writeOff {
			if _, err := ask(o, caapi.WriteOffAudit, caapi.None{}); err != nil {
				return err
			}
		}
		if *export {
			return exportAudit(o, req.Fleet)
		}
		page, err := ask(o, caapi.Audit, req)
		if err != nil {
			return err
		}
		heading := []string{"TIME", "ACTION", "ROLE", "FLEET", "ID", "BY", "DETAIL"}
		return cli.List(cmd.OutOrStdout(), *asJSON, page.Items, heading, func(a caapi.AuditRecord) []string {
			return []string{cli.Time(a.Time), a.Action, string(a.Name.Role), fleetCell(a.Name), a.Name.ID, a.By, a.Detail}
		})
	}
	return cmd
}

func exportAudit(o *person, fleet string) error {
	keeper, err := o.identity()
	if err != nil {
		return err
	}
	out, flaws := json.NewEncoder(o.cmd.OutOrStdout()), 0
	err = caapi.EachPage(o.cmd.Context(), keeper.Client(), caapi.ExportAudit, query(fleet), func(records []caapi.AuditRecord) error {
		for _, a := range records {
			if a.Action == caapi.AuditForged || a.Action == caapi.AuditMissing {
				flaws++
			}
			if err := out.Encode(a); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil && flaws > 0 {
		const hint = "if NATS has lost its store, add --write-off; if not, somebody has tampered with it, and the CA's log has each change too"
		return fault.New(hint, "the log is not whole: %d line(s) say forged or missing", flaws)
	}
	return err
}
