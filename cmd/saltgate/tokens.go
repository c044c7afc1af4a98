package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/cmd/saltgate/internal/joinline"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/enrol"
)

func tokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "token", Short: "Print a token with which a minion, gateway, bridge or person enrols", Args: cobra.NoArgs,
		Example: "  saltgate ca token --command\n  saltgate ca token --id web1\n" +
			"  saltgate ca token --id-pattern 'web-*' --uses 100 --ttl 7d\n  saltgate ca token --role bridge",
	}
	var req caapi.TokenRequest
	o, name := personFlags(cmd), nameFlags(cmd, "minion, gateway, bridge, admin, operator or viewer")
	cmd.Flags().StringVar(&req.Pattern, "id-pattern", "", "`glob` that the id must match")
	cmd.Flags().IntVar(&req.Uses, "uses", 1, "`number` of hosts that may enrol with it")
	cmd.Flags().BoolVar(&req.Replace, "replace", false, "let it take over an id that is enrolled, which cuts the old host off")
	cli.Duration(cmd, (*time.Duration)(&req.TTL), "ttl", time.Hour, "time until it expires")
	cli.Duration(cmd, (*time.Duration)(&req.Ephemeral), "ephemeral", 0, "remove a holder once it has been gone for this long")
	mandateFlag(cmd, &req.Mandate)
	cli.CommandLineOnly(cmd, "replace")
	chosenForm := formFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		req.Name, err = name()
		if err != nil {
			return err
		}
		if cmd.Flags().Lookup("fleet").Value.String() == "" { // the CA knows whose is meant
			req.Fleet = ""
		}
		form := chosenForm()
		req.WithShims = form != nil
		if req.WithShims && req.Role != identity.Minion {
			return fault.New("leave --role out", "only a minion's host is set up by a line")
		}
		resp, err := ask(o, caapi.NewToken, req)
		if err != nil {
			return err
		}
		if resp.NewFleet != "" {
			fmt.Fprintf(cmd.ErrOrStderr(), "This has made the fleet %s. The nearest other is %s; if you meant that, run:\n  %s\n",
				resp.NewFleet, resp.NearestFleet, cli.Next("fleets", "delete", resp.NewFleet, "--yes", "--dir", o.dir))
		}
		text := resp.Token
		if form != nil {
			text, err = form(resp)
		}
		if err != nil {
			return errors.Join(err, revokeToken(o, resp.ID))
		}
		fmt.Fprintln(cmd.OutOrStdout(), text)
		return nil
	}
	return cmd
}

// tokenForm writes a token into what sets a new host up.
type tokenForm func(caapi.TokenResponse) (string, error)

// formFlags returns what gives the form that was asked for, or nil for a bare token.
func formFlags(cmd *cobra.Command) func() tokenForm {
	flags := cmd.Flags()
	command := flags.Bool("command", false, "print one line to paste on a new Linux or macOS host, as root")
	windows := flags.Bool("windows", false, "print that line for PowerShell")
	cloudInit := flags.Bool("cloud-init", false, "print it as user data for cloud-init")
	state := flags.Bool("salt-state", false, "print it as a Salt state, for salt-ssh or salt-call --local")
	cli.CommandLineOnly(cmd, "command", "windows", "cloud-init", "salt-state")
	cmd.MarkFlagsMutuallyExclusive("windows", "cloud-init", "salt-state")
	return func() tokenForm {
		switch {
		case *windows:
			return joinline.PowerShell
		case *cloudInit:
			return joinline.CloudInit
		case *state:
			return joinline.SaltState
		case *command:
			return joinline.Shell
		}
		return nil
	}
}

func tokensCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "tokens", Short: "List the tokens that can still be used, without their secrets, or revoke one", Args: cobra.NoArgs,
		Example: "  saltgate ca tokens\n  saltgate ca tokens --revoke 3fa91c07be52",
	}
	o, asJSON := personFlags(cmd), jsonFlag(cmd)
	fleet := cmd.Flags().String("fleet", "", "only this `fleet`")
	revoke := cmd.Flags().String("revoke", "", "first revoke the token with this `id`")
	cli.CommandLineOnly(cmd, "fleet", "revoke")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("revoke") {
			if err := revokeToken(o, *revoke); err != nil {
				return err
			}
		}
		tokens, err := askAll(o, caapi.ListTokens, query(*fleet))
		if err != nil {
			return err
		}
		heading := []string{"ID", "ROLE", "FLEET", "FOR", "USED", "EXPIRES", "MADE BY", "NOTE"}
		return cli.List(cmd.OutOrStdout(), *asJSON, tokens, heading, tokenRow)
	}
	return cmd
}

func tokenRow(t caapi.Token) []string {
	note := string(t.Mandate)
	if t.Replace {
		note = strings.TrimSpace("replaces " + note)
	}
	return []string{
		t.ID, string(t.For.Role), fleetCell(t.For), cmp.Or(t.For.ID, t.Pattern, "any id"), fmt.Sprint(t.Used, " of ", t.Uses),
		cli.Time(t.Expires), t.Maker.String(), note,
	}
}

// revokeToken takes a whole token, or its id.
func revokeToken(o *person, text string) error {
	req := caapi.RevokeTokenRequest{ID: text}
	if token, err := enrol.ParseToken(text); err == nil {
		req = caapi.RevokeTokenRequest{Secret: token.Secret}
	}
	_, err := ask(o, caapi.RevokeToken, req)
	return err
}

func revokeTokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "revoke-token TOKEN",
		Short:   "Make a token admit nobody more; name it whole, or by its id in \"ca tokens\"",
		Args:    cobra.ExactArgs(1),
		Example: "  saltgate ca revoke-token sg1_...\n  saltgate ca revoke-token 3fa91c07be52",
	}
	o := personFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := revokeToken(o, args[0])
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), "The token is revoked. Those who enrolled with it stay on the roster.")
		}
		return err
	}
	return cmd
}
