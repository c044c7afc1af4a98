package main

import (
	"cmp"
	"errors"
	"log/slog"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/ca"
	"github.com/saltgate/saltgate/internal/base/address"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/command/joinflags"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/enrol"
)

func dirFlag(cmd *cobra.Command, p *string, value, holds string) {
	cmd.Flags().StringVar(p, "dir", value, "`directory` that holds "+holds)
}

func caAddrFlag(cmd *cobra.Command, p *[]string) {
	cli.Strings(cmd, p, "ca-addr", "`host:port` of each CA replica, in place of those that came with the identity", address.CheckHostPort)
}

func natsURLFlag(cmd *cobra.Command, p *[]string) {
	cli.Strings(cmd, p, "nats-url",
		"`URL` of each NATS node, nearest first, in place of those that came with the identity", address.CheckNATS)
}

func jsonFlag(cmd *cobra.Command) *bool { return cmd.Flags().Bool("json", false, "print JSON") }

// caDirFlags is for commands that open the CA's own keys.
func caDirFlags(cmd *cobra.Command) func() (ca.Dir, error) {
	if cmd.Flags().Lookup("dir") == nil {
		dirFlag(cmd, new(string), defaultDir, "the CA")
	}
	password := cli.Secret(cmd, "password", "`password` that encrypts the CA's keys")
	return func() (d ca.Dir, err error) {
		d.Path = cmd.Flags().Lookup("dir").Value.String()
		d.Password, err = password()
		return d, err
	}
}

// serviceFlags is for commands that enrol if they must.
func serviceFlags(cmd *cobra.Command, role identity.Role) func() (*enrol.Keeper, error) {
	s := enrol.Service{Role: role}
	dirFlag(cmd, &s.Dir, filepath.Join(defaultDir, string(role)), "the identity")
	token := cli.Secret(cmd, "token", "`token` from \"saltgate ca token --role "+string(role)+"\"; ignored once enrolled")
	cmd.Flags().StringVar(&s.ID, "id", "", "`id` to enrol under (default: the token's, or made from the host's name)")
	caAddrFlag(cmd, &s.CA)
	tokenless := joinflags.Add(cmd)
	return func() (_ *enrol.Keeper, err error) {
		var noToken, noProof error
		s.Token, noToken = token()
		s.Proof, noProof = tokenless.Proof()
		if s.Proof != nil && tokenless.AWS {
			s.Proof = withSTS(s.Proof, tokenless.MetadataURL)
		}
		_, notEnrolled := identity.Load(s.Dir)
		if unusable := cmp.Or(noToken, noProof); unusable != nil && errors.Is(notEnrolled, identity.ErrNone) {
			return nil, unusable // once enrolled, the token's file may be gone
		}
		s.Root, s.Realm, s.Log = tokenless.Root, tokenless.Realm, slog.Default()
		if role.IsPerson() {
			s.Role = roleOfPerson(s)
		}
		return s.Open(cmd.Context())
	}
}

// selectorFlags narrow a command to some members. Neither comes from the
// environment, where it would hide the others.
func selectorFlags(cmd *cobra.Command) *caapi.Selector {
	var s caapi.Selector
	cmd.Flags().StringVar((*string)(&s.Role), "role", "", "only this `role`")
	cmd.Flags().StringVar(&s.Fleet, "fleet", "", "only this `fleet`")
	cli.CommandLineOnly(cmd, "role", "fleet")
	return &s
}

// nameFlags say whom a token or certificate is for.
func nameFlags(cmd *cobra.Command, roles string) func() (identity.Name, error) {
	var n identity.Name
	cmd.Flags().StringVar((*string)(&n.Role), "role", string(identity.Minion), "`role`: "+roles)
	cmd.Flags().StringVar(&n.Fleet, "fleet", "", "`fleet` of a minion, bridge, operator or viewer (default: your own, or \"default\")")
	cmd.Flags().StringVar(&n.ID, "id", "", "`id` of the holder")
	return func() (identity.Name, error) {
		name := identity.NewName(n.Role, n.Fleet, n.ID)
		check := name.CheckScope
		if cmd.Flags().Changed("id") { // JSON would mend a bad id, and an empty one would admit any
			check = name.Check
		}
		if err := check(); err != nil || n.Fleet == "" || n.Role.InFleet() {
			return name, err
		}
		return name, fault.New("leave --fleet out", "%s belongs to no one fleet", n.Role.WithArticle())
	}
}
