package main

import (
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/enrol"
)

func loginCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "login", Short: "Enrol as an operator or a viewer, or as an admin on another host than the CA's", Args: cobra.NoArgs,
		Example: "  saltgate login --dir ~/.saltgate --token sg1_...",
	}
	open := serviceFlags(cmd, identity.Admin)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		keeper, err := open()
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), "You are", keeper.Current().Name)
		}
		return err
	}
	return cmd
}

func rekeyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "rekey", Short: "Give a gateway, bridge, person or NATS node a new key; a running one takes it up", Args: cobra.NoArgs,
		Example: "  saltgate rekey --dir /var/lib/saltgate-gateway    # as the user that it runs as",
	}
	var s enrol.Service
	dirFlag(cmd, &s.Dir, "", "the identity")
	caAddrFlag(cmd, &s.CA)
	cobra.CheckErr(cmd.MarkFlagRequired("dir"))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cred, err := identity.Load(s.Dir)
		if err != nil {
			return fault.WithHint(err, "pass the --dir of a gateway, a bridge or a person")
		}
		s.Role, s.Log = cred.Name.Role, slog.Default()
		if s.Role == identity.Minion {
			return fault.New("use `saltgate-shim rekey`", "%s belongs to a minion", s.Dir)
		}
		if err := statedir.CheckOwner(s.Dir); err != nil {
			return err
		}
		keeper, err := s.Open(cmd.Context())
		if err == nil {
			err = keeper.Rekey(cmd.Context())
		}
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), cred.Name, "has a new key")
		}
		return err
	}
	return cmd
}
