package main

import (
	"crypto/x509"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/ca"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

func kmsKeyFlag(cmd *cobra.Command) *string {
	var uri string
	cli.Checked(cmd, &uri, "kms-key", "", "`URI` of a key in AWS KMS to sign with, like 'awskms:key-id=ID;region=eu-west-1'", ca.CheckKMSKey)
	return &uri
}

func urlsFlag(cmd *cobra.Command) *[]string {
	var urls []string
	cli.Strings(cmd, &urls, "url", "`URL` at which minions reach the gateways; one for each region", tunnel.CheckURL)
	return &urls
}

func sayCreated(cmd *cobra.Command, d ca.Dir) {
	fmt.Fprintf(cmd.OutOrStdout(), "Created a CA. Run it with:\n  %s\n", cli.Next("ca", "serve", "--dir", d.Path))
}

func rootKeyFlags(cmd *cobra.Command, usage string) func() (ca.Root, error) {
	key := cmd.Flags().String("root-key", "", usage)
	password := cli.Secret(cmd, "root-password", "`password` of --root-key")
	return func() (root ca.Root, err error) {
		root.Key = *key
		root.Password, err = password()
		return root, err
	}
}

func initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Create a CA and an admin's identity",
		Args:  cobra.NoArgs,
		Example: "  saltgate ca init --url https://salt.example.com\n" +
			"  saltgate ca init --root-cert org.pem --root-key org.key --password-file pw",
	}
	dir, root := caDirFlags(cmd), rootKeyFlags(cmd, "`file` with the key of --root-cert; used once and not copied")
	cert := cmd.Flags().String("root-cert", "", "`file` with your organisation's root, to use in place of a new one")
	urls := urlsFlag(cmd)
	kmsKey := kmsKeyFlag(cmd)
	ifAbsent := cmd.Flags().Bool("if-absent", false, "succeed, and change nothing, if --dir holds a CA")
	cmd.MarkFlagsRequiredTogether("root-cert", "root-key")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		d, err := dir()
		if err != nil {
			return err
		}
		if _, err := d.Trust(); err == nil && *ifAbsent {
			return nil
		}
		existing, err := root()
		existing.Cert = *cert
		if err == nil {
			err = d.Init(cmd.Context(), *urls, existing, *kmsKey)
		}
		if err == nil {
			sayCreated(cmd, d)
		}
		return err
	}
	return cmd
}

func rotateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "rotate", Short: "Replace the intermediate; a running CA takes it up with no outage", Args: cobra.NoArgs,
		Example: "  saltgate ca rotate --root-key /media/usb/root.key",
	}
	dir, root := caDirFlags(cmd), rootKeyFlags(cmd, "`file` with the root's key, if it is not in the CA's directory")
	kmsKey := kmsKeyFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		d, err := dir()
		if err != nil {
			return err
		}
		r, err := root()
		if err == nil {
			err = d.Rotate(r, *kmsKey)
		}
		if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), "Made a new intermediate. Copy ca/signer.pem to any other replica.")
		}
		return err
	}
	return cmd
}

func fingerprintCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "fingerprint", Short: "Print the SHA-256 of the root", Args: cobra.NoArgs, Example: "  saltgate ca fingerprint"}
	var dir string
	dirFlag(cmd, &dir, defaultDir, "the CA, or any identity")
	realm := cmd.Flags().Bool("realm", false, "print this installation's name under that root, in its place")
	cli.CommandLineOnly(cmd, "realm")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		trust, err := ca.Dir{Path: dir}.Trust()
		if cred, failed := identity.Load(dir); failed == nil {
			trust, err = cred.Trust, nil
		}
		if err == nil && *realm {
			fmt.Fprintln(cmd.OutOrStdout(), trust.Realm)
		} else if err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), identity.Fingerprint(trust.Root))
		}
		return err
	}
	return cmd
}

func requestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "request", Short: "Print a request for an intermediate, for your organisation's CA to sign", Args: cobra.NoArgs,
		Example: "  saltgate ca request > saltgate.csr",
	}
	dir, kmsKey := caDirFlags(cmd), kmsKeyFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		d, err := dir()
		if err != nil {
			return err
		}
		request, err := d.Request(*kmsKey)
		if err != nil {
			return err
		}
		_, err = cmd.OutOrStdout().Write(request)
		return err
	}
	return cmd
}

func installCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "install FILE...", Short: "Take the intermediate that answers \"ca request\"; the first one creates the CA",
		Long: `Take the intermediate that answers "saltgate ca request". The first one creates the CA, and the PEM files
must then hold its issuer's certificate too. A running CA takes a later one up with no outage.`,
		Args:    cobra.MinimumNArgs(1),
		Example: "  saltgate ca install saltgate.crt issuer.crt --url https://salt.example.com",
	}
	dir, urls := caDirFlags(cmd), urlsFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, files []string) error {
		d, err := dir()
		if err != nil {
			return err
		}
		var certs []*x509.Certificate
		for _, file := range files {
			chain, err := identity.ReadChain(file)
			if err != nil {
				return fault.WithHint(err, "pass certificates as PEM; `openssl x509 -inform der` converts one")
			}
			certs = append(certs, chain...)
		}
		isNew, err := d.Install(cmd.Context(), *urls, certs)
		if err != nil {
			return err
		}
		if isNew {
			sayCreated(cmd, d)
		} else {
			fmt.Fprintln(cmd.OutOrStdout(), "Installed the new intermediate. Copy ca/signer.pem to any other replica.")
		}
		return nil
	}
	return cmd
}
