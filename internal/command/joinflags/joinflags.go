// Package joinflags is the flags with which a part finds the gateways, and joins with no token.
package joinflags

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/saltgate/saltgate/internal/base/address"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/command/cli"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/metadata"
)

// Flags holds their values.
type Flags struct {
	Root, Realm     string
	AWS, gcp, azure bool
	MetadataURL     string
	file, audience  string
}

// Add puts the flags on cmd.
func Add(cmd *cobra.Command) *Flags {
	f, flags := &Flags{}, cmd.Flags()
	flags.StringVar(&f.Root, "root", "", "`fingerprint` from \"saltgate ca fingerprint\", to join with no token")
	flags.StringVar(&f.Realm, "realm", "", "`name` from \"saltgate ca fingerprint --realm\", if installations share a root")
	flags.BoolVar(&f.AWS, "aws", false, "join by this EC2 instance's identity document")
	flags.BoolVar(&f.gcp, "gcp", false, "join by this GCP instance's identity token")
	flags.BoolVar(&f.azure, "azure", false, "join by this Azure machine's managed identity")
	flags.StringVar(&f.file, "jwt-file", "", "join by the identity token in this `file`, such as a pod's projected one")
	flags.StringVar(&f.audience, "audience", "", "`audience` to ask for, with --gcp or --azure")
	cli.Checked(cmd, &f.MetadataURL, "metadata-url", metadata.DefaultURL, "`URL` of the cloud's metadata service", address.CheckHTTP)
	return f
}

// Proof returns the one that was asked for, or nil.
func (f *Flags) Proof() (enrol.Proof, error) {
	service := metadata.Service(f.MetadataURL)
	var asked []enrol.Proof
	ask := func(on bool, proof enrol.Proof) {
		if on {
			asked = append(asked, proof)
		}
	}
	ask(f.AWS, enrol.Document(service))
	ask(f.file != "", enrol.JWTFile(f.file))
	ask(f.gcp, enrol.JWT(func(ctx context.Context) (string, error) { return service.GCP(ctx, f.audience) }))
	ask(f.azure, enrol.JWT(func(ctx context.Context) (string, error) { return service.Azure(ctx, f.audience) }))
	switch {
	case len(asked) == 0:
		return nil, nil
	case len(asked) > 1:
		return nil, fault.New("pass one of them", "--aws, --gcp, --azure and --jwt-file exclude each other")
	case (f.gcp || f.azure) && f.audience == "":
		return nil, fault.New("pass that of the CA's rule as --audience", "the token needs an audience")
	case f.Root == "":
		return nil, fault.New("pass the output of `saltgate ca fingerprint` as --root", "with no token, nothing says which CA to trust")
	}
	return asked[0], nil
}
