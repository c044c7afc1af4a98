// Package testca is a certificate authority for tests. It issues what the real
// one does, with no roster and no tokens, and also what the real one refuses.
package testca

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

const (
	// Lifetime is that of a certificate from Issue.
	Lifetime = 24 * time.Hour

	century = 100 * 365 * 24 * time.Hour
)

// CA is one installation's root and intermediate.
type CA struct {
	Trust  *identity.Trust
	Root   record.Signer
	Signer record.Signer
}

// New returns a CA under a new root.
func New(t testing.TB) *CA {
	t.Helper()
	root := record.Signer{Key: Key(t)}
	root.Cert = Certify(t, root, Authority("test root"), root.Key.Public())
	return Under(t, root, "test")
}

// Under returns the CA of a realm under a root that exists.
func Under(t testing.TB, root record.Signer, realm string) *CA {
	t.Helper()
	template := Authority("test signer")
	template.URIs = []*url.URL{identity.SignerURI(realm)}
	signer := record.Signer{Key: Key(t)}
	signer.Cert = Certify(t, root, template, signer.Key.Public())
	return &CA{&identity.Trust{Root: root.Cert, Realm: realm}, root, signer}
}

// Key returns a new identity key.
func Key(t testing.TB) *ecdsa.PrivateKey {
	t.Helper()
	key, err := identity.NewKey()
	check(t, err)
	return key
}

// Authority is the template of a CA that is valid at any time a test may use,
// that of testing/synctest included.
func Authority(commonName string) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: commonName}, NotBefore: time.Unix(0, 0), NotAfter: time.Now().Add(century),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
}

// Leaf is the template of name's certificate.
func Leaf(name identity.Name, issued time.Time, lifetime time.Duration) *x509.Certificate {
	leaf := &x509.Certificate{
		Subject:   pkix.Name{CommonName: string(name.Role)},
		NotBefore: issued.Add(-identity.Backdate), NotAfter: issued.Add(lifetime),
		URIs:     []*url.URL{name.URI()},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if name.Role == identity.Gateway || name.Role == identity.CA || name.Role == identity.NATS {
		leaf.ExtKeyUsage = append(leaf.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	if name.Role == identity.NATS {
		leaf.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1)} // a cluster's nodes check each other's host
	}
	return leaf
}

// Certify signs template. A signer with no certificate signs its own.
func Certify(t testing.TB, by record.Signer, template *x509.Certificate, key crypto.PublicKey) *x509.Certificate {
	t.Helper()
	if by.Cert == nil {
		by.Cert = template
	}
	der, err := x509.CreateCertificate(rand.Reader, template, by.Cert, key, by.Key)
	check(t, err)
	cert, err := x509.ParseCertificate(der)
	check(t, err)
	return cert
}

// Issue returns a credential for name that is valid now.
func (ca *CA) Issue(t testing.TB, name identity.Name) *identity.Credential {
	t.Helper()
	return ca.IssueAt(t, name, time.Now(), Lifetime)
}

// IssueAt is Issue at another time.
func (ca *CA) IssueAt(t testing.TB, name identity.Name, issued time.Time, lifetime time.Duration) *identity.Credential {
	t.Helper()
	key := Key(t)
	chain := ca.Chain(t, Leaf(name, issued, lifetime), &key.PublicKey)
	return &identity.Credential{Name: name, Trust: ca.Trust, Key: key, Chain: chain, Enrolled: issued}
}

// Chain certifies key. The root comes last, as a token's holder has only its
// fingerprint.
func (ca *CA) Chain(t testing.TB, template *x509.Certificate, key crypto.PublicKey) []*x509.Certificate {
	t.Helper()
	return []*x509.Certificate{Certify(t, ca.Signer, template, key), ca.Signer.Cert, ca.Root.Cert}
}

// Source returns a source that always gives cred.
func Source(cred *identity.Credential) identity.Source {
	return func() *identity.Credential { return cred }
}

// Save writes cred with its key to a new directory, and returns that.
func Save(t testing.TB, cred *identity.Credential) string {
	t.Helper()
	dir := t.TempDir()
	key, err := identity.KeyPEM(cred.Key)
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, identity.KeyFile), key, 0o600))
	check(t, cred.Save(dir))
	return dir
}

// Member returns the roster's entry for the holder of cred, as an active one.
func Member(cred *identity.Credential) record.Member {
	return record.Member{Name: cred.Name, Key: seal.PublicKeyOf(&cred.Key.PublicKey), State: record.Active, Enrolled: cred.Enrolled}
}

// Sign returns a record as ca stores it.
func Sign[T any](t testing.TB, ca *CA, key string, version uint64, value T) []byte {
	t.Helper()
	data, err := record.Record[T]{Key: key, Version: version, Value: value}.Sign(ca.Signer)
	check(t, err)
	return data
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
