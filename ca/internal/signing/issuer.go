// Package signing makes certificates. Who may have one is decided elsewhere. An Issuer is safe for concurrent use.
package signing

import (
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net/url"
	"time"

	"github.com/smallstep/certificates/authority"
	"github.com/smallstep/certificates/authority/provisioner"
	"go.step.sm/crypto/x509util"

	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

// Year is 365 days.
const Year = 365 * 24 * time.Hour

// Issuer signs with smallstep, and leaves it nothing to decide. Its own Renew
// does not verify the chain, its revocation is by serial, and its tokens are
// spent before they are checked, so all three are done by the roster instead.
type Issuer struct {
	record.Signer
	trust     *identity.Trust
	authority *authority.Authority
	lifetime  time.Duration
}

// NewIssuer returns one whose certificates last for lifetime.
func NewIssuer(signer record.Signer, trust *identity.Trust, lifetime time.Duration) (*Issuer, error) {
	a, err := authority.NewEmbedded(
		authority.WithX509RootCerts(trust.Root), authority.WithX509Signer(signer.Cert, signer.Key), authority.WithQuietInit())
	if err != nil {
		return nil, fmt.Errorf("start the authority: %w", err)
	}
	return &Issuer{Signer: signer, trust: trust, authority: a, lifetime: lifetime}, nil
}

// Request is a certificate request whose signature and key have been checked.
type Request struct {
	csr *x509.CertificateRequest
	Key seal.PublicKey
}

// ParseRequest refuses one that is not signed by its own P-256 key.
func ParseRequest(der []byte) (Request, error) {
	const hint = "make it with `openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256`"
	csr, err := x509.ParseCertificateRequest(der)
	if err == nil {
		err = csr.CheckSignature()
	}
	if err != nil {
		return Request{}, refusal.New(hint, "the certificate request is unusable: %w", err)
	}
	key := seal.PublicKeyOf(csr.PublicKey)
	if key == nil {
		return Request{}, refusal.New(hint, "the certificate request's key is not P-256")
	}
	return Request{csr, key}, nil
}

// LifetimeOf returns how long a certificate of that role lasts.
func (i *Issuer) LifetimeOf(role identity.Role) time.Duration {
	switch role {
	case identity.Admin, identity.NATS: // they must still work after a long time switched off
		return max(i.lifetime, Year)
	case identity.Operator, identity.Viewer: // they renew only when a command is run
		return max(i.lifetime, Year/4)
	}
	return i.lifetime
}

// Sign returns the certificate and the intermediate. Only the key comes from req.
func (i *Issuer) Sign(
	ctx context.Context, name identity.Name, mandate identity.Mandate, req Request, hosts []string,
) ([]*x509.Certificate, error) {
	now, life := time.Now().Truncate(time.Second), i.LifetimeOf(name.Role)
	if now.After(i.Cert.NotAfter) {
		return nil, fault.New("run `saltgate ca rotate`", "the intermediate expired on %s", i.Cert.NotAfter.Format(time.DateOnly))
	}
	template := x509.Certificate{
		Subject: pkix.Name{CommonName: "Saltgate " + string(name.Role)}, PublicKey: req.csr.PublicKey,
		NotBefore: now.Add(-identity.Backdate), NotAfter: Earlier(now.Add(life), i.Cert.NotAfter),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		URIs: []*url.URL{name.URI()},
	}
	if mandate != "" {
		template.URIs = append(template.URIs, mandate.URI())
	}
	if name.Role == identity.Gateway || name.Role == identity.CA || name.Role == identity.NATS {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	template.DNSNames, template.IPAddresses, _, _ = x509util.SplitSANs(hosts)
	chain, err := i.authority.SignWithContext(ctx, req.csr, provisioner.SignOptions{},
		provisioner.CertificateModifierFunc(func(cert *x509.Certificate, _ provisioner.SignOptions) error {
			*cert = template
			return nil
		}))
	if err != nil {
		return nil, fmt.Errorf("sign for %s: %w", name, err)
	}
	return chain, nil
}

// Credential issues an identity that lives in this process alone. The root
// comes with it, for those who know only its fingerprint.
func (i *Issuer) Credential(ctx context.Context, role identity.Role, hosts ...string) (*identity.Credential, error) {
	key, err := identity.NewKey()
	if err != nil {
		return nil, err
	}
	der, err := identity.NewRequest(key)
	if err != nil {
		return nil, err
	}
	req, err := ParseRequest(der)
	if err != nil {
		return nil, err
	}
	name := identity.NewName(role, "", string(role))
	chain, err := i.Sign(ctx, name, "", req, hosts)
	return &identity.Credential{Name: name, Trust: i.trust, Key: key, Chain: append(chain, i.trust.Root)}, err
}

// SerialOf is how the audit log names a certificate.
func SerialOf(cert *x509.Certificate) string { return cert.SerialNumber.Text(16) }

// Earlier returns whichever time comes first.
func Earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}
