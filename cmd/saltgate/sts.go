package main

import (
	"context"

	"github.com/saltgate/saltgate/ca/awsid"
	"github.com/saltgate/saltgate/internal/shared/enrol"
)

// withSTS adds the fresh proof that a service needs besides its identity document.
func withSTS(document enrol.Proof, metadataURL string) enrol.Proof {
	return func(ctx context.Context, p *enrol.Application) error {
		if err := document(ctx, p); err != nil {
			return err
		}
		d, err := awsid.Read(p.AWS.Document)
		if err != nil {
			return err
		}
		sts := awsid.STS{Region: d.Region}
		sts.Challenge, sts.Endpoint, err = p.Challenge(ctx)
		if err == nil {
			p.AWS.STS, err = sts.Sign(ctx, metadataURL)
		}
		return err
	}
}
