package ca

import (
	"cmp"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/saltgate/saltgate/ca/internal/fleets"
	"github.com/saltgate/saltgate/ca/internal/signing"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// Root names the files of a root that Saltgate does not keep.
type Root struct {
	Cert, Key string
	Password  string
}

// Init creates a CA and an admin's identity. With the zero Root it makes a root
// of its own; otherwise it uses that key once, and does not copy it.
func (d Dir) Init(ctx context.Context, urls []string, existing Root, kmsKey string) error {
	realm := newRealm()
	return d.create(ctx, urls, realm, func() (*x509.Certificate, error) {
		key, err := d.nextSigningKey(kmsKey)
		if err != nil {
			return nil, err
		}
		root, rootKey, err := d.initRoot(realm, existing)
		if err != nil {
			return nil, err
		}
		return root, d.newSigner(realm, root, rootKey, key)
	})
}

func newRealm() string { return strings.ToLower(rand.Text()[:10]) }

func (d Dir) makeKeyDir() error {
	return fault.WithHint(os.MkdirAll(d.file("ca"), 0o700), "pass a --dir that this user may write to")
}

// create makes the rest of a CA around writeSigner, which returns the root.
func (d Dir) create(ctx context.Context, urls []string, realm string, writeSigner func() (*x509.Certificate, error)) error {
	if err := fleets.CheckURLs(urls); err != nil {
		return err
	}
	if err := d.makeKeyDir(); err != nil {
		return err
	}
	unlock, err := statedir.Lock(ctx, d.Path, "init")
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := d.settings(); !errors.Is(err, ErrNone) {
		return fault.New("pass another --dir; a CA is never overwritten", "%s already holds a CA", d.Path)
	}
	if _, err := os.Stat(d.file(journalDir)); err == nil {
		return fault.New("restore it from a backup, or pass another --dir", "%s has the records of a CA, but %s is missing", d.Path, settingsFile)
	}
	root, err := writeSigner()
	if err != nil {
		return err
	}
	storeKey, err := identity.NewKey()
	if err != nil {
		return err
	}
	if err := errors.Join(d.writeKey(storeKeyFile, storeKey), statedir.Write(d.file(rootFile), identity.ChainPEM(root), 0o644)); err != nil {
		return err
	}
	addresses := identity.Addresses{URLs: urls, CA: []string{DefaultListen}, NATS: []string{"tls://" + DefaultNATSListen}}
	if err := statedir.WriteJSON(d.file(settingsFile), settings{statedir.Current, addresses, realm}); err != nil {
		return err
	}
	return d.EnsureLocal(ctx, d.AdminDir(), identity.Admin, DefaultLifetime)
}

func (d Dir) initRoot(realm string, existing Root) (*x509.Certificate, crypto.Signer, error) {
	if existing.Cert != "" {
		chain, err := identity.ReadChain(existing.Cert)
		if err != nil {
			return nil, nil, fault.WithHint(err, "check --root-cert")
		}
		key, err := readKey(existing.Key, existing.Password)
		return chain[0], key, fault.WithHint(err, "check --root-key")
	}
	key, err := identity.NewKey()
	if err != nil {
		return nil, nil, err
	}
	template := authorityTemplate("Saltgate root "+realm, 1, time.Now().Add(30*signing.Year))
	root, err := certify(template, template, key.Public(), key)
	if err != nil {
		return nil, nil, err
	}
	return root, key, d.writeKey(rootKeyFile, key)
}

// Rotate replaces the intermediate. A running CA takes it up by itself, and
// what the old one signed stays valid.
func (d Dir) Rotate(root Root, kmsKey string) error {
	trust, err := d.Trust()
	if err != nil {
		return err
	}
	if _, err := d.storeKey(); err != nil { // or the new signer could get another password
		return err
	}
	rootKey, err := readKey(cmp.Or(root.Key, d.file(rootKeyFile)), cmp.Or(root.Password, d.Password))
	if errors.Is(err, fs.ErrNotExist) {
		return fault.WithHint(err, "pass the root's key with --root-key, or have its CA sign `saltgate ca request`")
	}
	if err != nil {
		return err
	}
	key, err := d.nextSigningKey(kmsKey)
	if err != nil {
		return err
	}
	if err := d.newSigner(trust.Realm, trust.Root, rootKey, key); err != nil {
		return err
	}
	return d.noteRotation()
}

func (d Dir) noteRotation() error {
	return d.leaveInInbox(offlineChange{Audit: caapi.AuditRecord{Time: time.Now(), Action: "rotate", By: offlineUser(), Detail: "new intermediate"}})
}

func signerName(realm string) string { return "Saltgate signer " + realm }

func (d Dir) newSigner(realm string, root *x509.Certificate, rootKey, key crypto.Signer) error {
	const hint = "use a root that may sign one more level of CA"
	switch {
	case !root.IsCA || root.MaxPathLenZero || root.KeyUsage != 0 && root.KeyUsage&x509.KeyUsageCertSign == 0:
		return fault.New(hint, "%.80q cannot sign an intermediate", root.Subject.CommonName)
	case time.Now().After(root.NotAfter):
		return fault.New(hint, "%.80q expired on %s", root.Subject.CommonName, root.NotAfter.Format(time.DateOnly))
	}
	template := authorityTemplate(signerName(realm), 0, signing.Earlier(time.Now().Add(10*signing.Year), root.NotAfter))
	template.URIs = []*url.URL{identity.SignerURI(realm)}
	cert, err := certify(template, root, key.Public(), rootKey)
	if err != nil {
		return fault.New("check that the key is that of the root", "sign the intermediate: %w", err)
	}
	return d.writeSigner(&identity.Trust{Root: root, Realm: realm}, record.Signer{Cert: cert, Key: key})
}

// writeSigner first issues a certificate on trial, so that no running CA takes up an intermediate that is of no use.
func (d Dir) writeSigner(trust *identity.Trust, signer record.Signer) error {
	issuer, err := signing.NewIssuer(signer, trust, DefaultLifetime)
	if err != nil {
		return err
	}
	trial, err := issuer.Credential(context.Background(), identity.NATS)
	if err != nil {
		return fault.WithHint(err, "use an intermediate with no constraint on names, and a key that this host may sign with")
	}
	// NATS and other programs check a chain as Go does.
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	options.Roots.AddCert(trust.Root)
	options.Intermediates.AddCert(signer.Cert)
	for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth} {
		options.KeyUsages = []x509.ExtKeyUsage{usage}
		if _, err := trial.Chain[0].Verify(options); err != nil {
			const hint = "use an intermediate that is valid now, for clients and servers, from a CA that may sign one more level"
			return fault.New(hint, "what the intermediate signs would not be valid: %w", err)
		}
	}
	return d.writeKey(signerFile, signer.Key, signer.Cert)
}

func authorityTemplate(name string, levelsBelow int, expires time.Time) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: expires,
		IsCA: true, BasicConstraintsValid: true, MaxPathLen: levelsBelow, MaxPathLenZero: levelsBelow == 0,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
}

func certify(template, parent *x509.Certificate, key crypto.PublicKey, by crypto.Signer) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key, by)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}
