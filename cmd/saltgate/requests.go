package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
)

func verdictCommand(verdict caapi.Verdict, short string) *cobra.Command {
	cmd := &cobra.Command{
		Use:     string(verdict) + " ID",
		Short:   short,
		Args:    cobra.ExactArgs(1),
		Example: "  saltgate ca " + string(verdict) + " web1",
	}
	o, answer := personFlags(cmd), caapi.Answer{Verdict: verdict}
	cmd.Flags().StringVar(&answer.Fleet, "fleet", "", "only in this `fleet`")
	cmd.Flags().StringVar(
		&answer.Finger,
		"fingerprint",
		"",
		"only the request with this `fingerprint`, from \"salt-call --local key.finger\" on the host",
	)
	cli.CommandLineOnly(cmd, "fleet", "fingerprint")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		answer.ID = args[0]
		e, err := ask(o, caapi.DecideRequest, answer)
		if err == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "%s is %sed, with the key %s\n", e.Name, verdict, cli.Printable(e.Finger))
		}
		return err
	}
	return cmd
}
