package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/ca"
	"github.com/saltgate/saltgate/internal/base/address"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/enrol"
)

func mandateFlag(cmd *cobra.Command, p *identity.Mandate) {
	cmd.Flags().StringVar(
		(*string)(p), "mandate", "", "`kind` of minion that gets every job and returns for other ids: syndic, resources or proxies",
	)
	cli.CommandLineOnly(cmd, "mandate")
}

func issueCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "issue", Short: "Enrol a holder with no token, and write its identity to a directory", Args: cobra.NoArgs,
		Long: `Enrol a holder with no token, and write its identity to a directory. Copy that to the
holder's --dir. With --csr the key stays with the holder, who adds it as key.pem.`,
		Example: "  saltgate ca issue --id web1 --out web1\n  saltgate ca issue --offline --role gateway --id gw1 --csr gw1.csr --out gw1",
	}
	var req caapi.IssueRequest
	var lifetime time.Duration
	o, name, flags := personFlags(cmd), nameFlags(cmd, "minion, gateway, bridge, admin, operator, viewer or nats"), cmd.Flags()
	dir := caDirFlags(cmd)
	out := flags.String("out", "", "`directory` to write the identity to")
	csr := flags.String("csr", "", "PEM `file` with the holder's certificate request (P-256); its names are ignored")
	offline := flags.Bool("offline", false, "sign with the keys in --dir, with no CA running; the holder is admitted once one runs there")
	cli.Strings(cmd, &req.Hosts, "host", "`name` or address by which a NATS node's peers reach it", address.CheckHost)
	flags.BoolVar(&req.Replace, "replace", false, "take over an id that is enrolled, which cuts the old host off")
	cli.Duration(cmd, &lifetime, "cert-lifetime", ca.DefaultLifetime, "lifetime of the certificate, with --offline")
	mandateFlag(cmd, &req.Mandate)
	cli.CommandLineOnly(cmd, "replace")
	cobra.CheckErr(errors.Join(cmd.MarkFlagRequired("out"), cmd.MarkFlagRequired("id")))
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		req.Name, err = name()
		if err == nil {
			err = req.Check()
		}
		if err != nil {
			return err
		}
		if old, err := identity.Load(*out); err == nil && old.Name != req.Name {
			return fault.New("pass another --out", "%s holds the identity of %s", *out, old.Name)
		}
		var cred identity.Credential
		req.CSR, err = requestFor(&cred, *out, *csr)
		if err != nil {
			return err
		}
		var grant caapi.Grant
		if *offline {
			grant, cred.Trust, err = issueOffline(cmd, dir, req, lifetime)
		} else {
			grant, cred.Trust, err = issueOnline(o, req)
		}
		if err == nil {
			err = enrol.Accept(*out, cred, grant)
		}
		if err == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "Wrote the identity of %s to %s\n", req.Name, cli.Printable(*out))
		}
		return err
	}
	return cmd
}

// requestFor reads the request in file, or makes one for a key in out.
func requestFor(cred *identity.Credential, out, file string) (csr []byte, err error) {
	if file == "" {
		cred.Key, err = identity.EnsureKey(out, identity.KeyFile)
		if err != nil {
			return nil, err
		}
		return identity.NewRequest(cred.Key)
	}
	blocks, err := identity.ReadPEM(file)
	for _, block := range blocks {
		if block.Type == "CERTIFICATE REQUEST" || block.Type == "NEW CERTIFICATE REQUEST" {
			return block.Bytes, fault.WithHint(os.MkdirAll(out, 0o700), "check --out")
		}
	}
	if err == nil {
		err = fmt.Errorf("%s holds no certificate request", file)
	}
	return nil, fault.WithHint(err, "check --csr")
}

func issueOnline(o *person, req caapi.IssueRequest) (caapi.Grant, *identity.Trust, error) {
	keeper, err := o.identity()
	if err != nil {
		return caapi.Grant{}, nil, err
	}
	grant, err := caapi.Issue.Call(o.cmd.Context(), keeper.Client(), req)
	return grant, keeper.Current().Trust, err
}

func issueOffline(
	cmd *cobra.Command,
	dir func() (ca.Dir, error),
	req caapi.IssueRequest,
	lifetime time.Duration,
) (caapi.Grant, *identity.Trust, error) {
	d, err := dir()
	if err != nil {
		return caapi.Grant{}, nil, err
	}
	trust, err := d.Trust()
	if err != nil {
		return caapi.Grant{}, nil, err
	}
	grant, err := d.Issue(cmd.Context(), req, lifetime)
	return grant, trust, err
}
