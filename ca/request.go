package ca

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/statedir"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

const requestBlock = "CERTIFICATE REQUEST"

// request is for an intermediate that another CA has yet to sign.
type request struct {
	csr *x509.CertificateRequest
	key crypto.Signer
}

func (r request) realm() string { return identity.RealmIn(r.csr.URIs) }

func (r request) pem() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: requestBlock, Bytes: r.csr.Raw})
}

func (d Dir) readRequest() (r request, err error) {
	blocks, err := identity.ReadPEM(d.file(requestFile))
	if err != nil {
		return r, err
	}
	r.csr, err = x509.ParseCertificateRequest(blocks[0].Bytes)
	if err != nil {
		return r, fault.New("delete it, and run `saltgate ca request`", "%s: %w", d.file(requestFile), err)
	}
	r.key, err = readKey(d.file(requestFile), d.Password)
	return r, err
}

// HasRequest reports whether one waits for its certificate.
func (d Dir) HasRequest() bool {
	_, err := os.Stat(d.file(requestFile))
	return err == nil
}

// Request returns a request for the first or the next intermediate, as PEM. It returns the same one until that has
// been installed, as the other CA may be signing it, unless kmsKey names a key.
func (d Dir) Request(kmsKey string) ([]byte, error) {
	waiting, err := d.readRequest()
	if err == nil && kmsKey == "" {
		return waiting.pem(), nil
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	realm, err := d.realmToRequest()
	if err != nil {
		return nil, err
	}
	key, err := d.nextSigningKey(kmsKey)
	if err != nil {
		return nil, err
	}
	csr, err := newRequest(realm, key)
	if err != nil {
		return nil, err
	}
	keyText, err := d.keyPEM(key)
	if err != nil {
		return nil, err
	}
	text := request{csr: csr}.pem()
	return text, statedir.Write(d.file(requestFile), slices.Concat(text, keyText), 0o600)
}

func (d Dir) realmToRequest() (string, error) {
	trust, err := d.Trust()
	if errors.Is(err, ErrNone) {
		return newRealm(), d.makeKeyDir()
	}
	if err != nil {
		return "", err
	}
	_, err = d.storeKey() // or the new key could get another password
	return trust.Realm, err
}

// newRequest asks for a CA that can sign no further one, for issuers that go by what is asked.
func newRequest(realm string, key crypto.Signer) (*x509.CertificateRequest, error) {
	constraints, err := asn1.Marshal(struct {
		IsCA       bool
		MaxPathLen int
	}{true, 0})
	if err != nil {
		return nil, err
	}
	basicConstraints := pkix.Extension{Id: asn1.ObjectIdentifier{2, 5, 29, 19}, Critical: true, Value: constraints}
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject: pkix.Name{CommonName: signerName(realm)}, URIs: []*url.URL{identity.SignerURI(realm)},
		ExtraExtensions: []pkix.Extension{basicConstraints},
	}, key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificateRequest(der)
}

// Install takes the intermediate that answers Request, from among certs. If the directory has no CA yet it makes one, whose
// root is the intermediate's issuer, and reports that.
func (d Dir) Install(ctx context.Context, urls []string, certs []*x509.Certificate) (isNew bool, err error) {
	r, err := d.readRequest()
	if errors.Is(err, fs.ErrNotExist) {
		return false, fault.New("run `saltgate ca request` first, with this --dir", "%s has no request that waits for a certificate", d.Path)
	}
	if err != nil {
		return false, err
	}
	signer, err := r.answerAmong(certs)
	if err != nil {
		return false, err
	}
	if err := awaitAge(ctx, signer.Cert); err != nil {
		return false, err
	}
	trust, err := d.Trust()
	isNew = errors.Is(err, ErrNone)
	switch {
	case isNew:
		err = d.installFirst(ctx, urls, r.realm(), signer, certs)
	case err == nil:
		err = d.installNext(trust, signer)
	}
	if err != nil {
		return false, err
	}
	return isNew, os.Remove(d.file(requestFile))
}

// awaitAge waits until an intermediate has been valid for as long as the certificates that it signs are dated back.
// A host whose clock is behind would refuse it until then, and so would the shims of earlier releases.
func awaitAge(ctx context.Context, cert *x509.Certificate) error {
	wait := time.Until(cert.NotBefore.Add(identity.Backdate))
	if wait > 2*identity.Backdate {
		return fault.New("install it then, or set the clock", "the certificate is not valid until %s", fault.Time(cert.NotBefore))
	}
	if wait > 0 {
		slog.Info("waiting until the new intermediate is valid by every host's clock", "for", wait.Round(time.Second))
		retry.Sleep(ctx, wait)
	}
	return ctx.Err()
}

func (r request) answerAmong(certs []*x509.Certificate) (record.Signer, error) {
	i := slices.IndexFunc(certs, func(cert *x509.Certificate) bool { return certifies(cert, r.key) })
	switch {
	case i < 0:
		return record.Signer{}, fault.New("have the output of `saltgate ca request` signed", "no certificate there is for the request's key")
	case !certs[i].IsCA:
		return record.Signer{}, fault.New("have it signed as an intermediate CA", "the certificate is not that of a CA")
	case identity.RealmIn(certs[i].URIs) != r.realm():
		return record.Signer{}, fault.New("have the issuer keep the request's subject alternative name",
			"the certificate lacks the name %s, by which Saltgate knows its own intermediates", identity.SignerURI(r.realm()))
	}
	return record.Signer{Cert: certs[i], Key: r.key}, nil
}

func (d Dir) installFirst(ctx context.Context, urls []string, realm string, signer record.Signer, certs []*x509.Certificate) error {
	i := slices.IndexFunc(certs, func(cert *x509.Certificate) bool { return signer.Cert.CheckSignatureFrom(cert) == nil })
	if i < 0 {
		return fault.New("pass that file too", "the certificate of its issuer, %.80q, is not there", signer.Cert.Issuer.CommonName)
	}
	return d.create(ctx, urls, realm, func() (*x509.Certificate, error) {
		return certs[i], d.writeSigner(&identity.Trust{Root: certs[i], Realm: realm}, signer)
	})
}

func (d Dir) installNext(trust *identity.Trust, signer record.Signer) error {
	if _, err := trust.Signer(signer.Cert.Raw); err != nil {
		return fault.New("have that CA sign it, as it is the one that every host trusts",
			"the certificate is not from %.80q", trust.Root.Subject.CommonName)
	}
	if err := d.writeSigner(trust, signer); err != nil {
		return err
	}
	return d.noteRotation()
}
