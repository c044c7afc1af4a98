package identity

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// Backdate is how long before its issue a certificate becomes valid, and so
// how far behind a clock may be.
const Backdate = 5 * time.Minute

var (
	// ErrForeign marks a certificate that this installation did not issue.
	ErrForeign = errors.New("not issued by this Saltgate CA")
	// ErrClock marks a certificate that is not valid at this host's time.
	ErrClock = errors.New("not valid by this host's clock")
)

// Trust is one installation's root. The root may be an organisation's own, so
// only an intermediate that it signed itself, marked with the realm, counts.
type Trust struct {
	Root  *x509.Certificate
	Realm string

	mu      sync.Mutex
	signers map[string]*x509.Certificate // verified, by DER; only the root can add one
}

// Fingerprint is the SHA-256 of a certificate, in hexadecimal.
func Fingerprint(cert *x509.Certificate) string {
	sum := sha256.Sum256(cert.Raw)
	return hex.EncodeToString(sum[:])
}

// RealmOf returns the realm that chain's intermediate claims, unverified.
func RealmOf(chain []*x509.Certificate) string {
	if len(chain) < 2 {
		return ""
	}
	return RealmIn(chain[1].URIs)
}

// RealmIn returns the realm whose mark is among an intermediate's names, or "". Its issuer may have added others.
func RealmIn(uris []*url.URL) string {
	for _, u := range uris {
		if realm := strings.TrimPrefix(u.Path, "/"); u.String() == SignerURI(realm).String() {
			return realm
		}
	}
	return ""
}

// Signer parses and verifies an intermediate. Its dates are not checked, as
// the records that it signed outlive it.
func (t *Trust) Signer(der []byte) (*x509.Certificate, error) {
	t.mu.Lock()
	cert := t.signers[string(der)]
	t.mu.Unlock()
	if cert != nil {
		return cert, nil
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, ErrForeign
	}
	mark := SignerURI(t.Realm).String()
	marked := slices.ContainsFunc(cert.URIs, func(u *url.URL) bool { return u.String() == mark })
	if !marked || !cert.IsCA || cert.CheckSignatureFrom(t.Root) != nil {
		return nil, ErrForeign
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.signers == nil {
		t.signers = map[string]*x509.Certificate{}
	}
	t.signers[string(der)] = cert
	return cert, nil
}

// Issued returns the name in chain if this installation issued it, whenever
// that was. Only renewal may settle for this; all else checks the dates too.
func (t *Trust) Issued(chain []*x509.Certificate) (Name, error) {
	if len(chain) == 0 {
		return Name{}, errors.New("no certificate was presented")
	}
	leaf := chain[0]
	if len(chain) > 1 && !leaf.IsCA {
		if signer, err := t.Signer(chain[1].Raw); err == nil && leaf.CheckSignatureFrom(signer) == nil {
			return NameIn(leaf.URIs)
		}
	}
	return Name{}, fmt.Errorf("the certificate from %.80q was %w", leaf.Issuer.CommonName, ErrForeign)
}

// Verify returns the name in chain if it is valid now and has the role.
func (t *Trust) Verify(chain []*x509.Certificate, role Role, now time.Time) (Name, error) {
	name, err := t.Issued(chain)
	if err != nil {
		return Name{}, err
	}
	if name.Role != role {
		return name, fmt.Errorf("the certificate is that of %s, not of %s", name, role.WithArticle())
	}
	return name, t.CheckDates(chain, name, now)
}

// CheckDates is the rest of Verify, for a chain in which Issued has found name.
func (t *Trust) CheckDates(chain []*x509.Certificate, name Name, now time.Time) error {
	for _, cert := range []*x509.Certificate{chain[0], chain[1], t.Root} {
		switch {
		case now.Before(cert.NotBefore):
			return fault.New("set the clock that is wrong, and keep it right with NTP",
				"the certificate of %s is %w: it starts at %s and the clock says %s", name, ErrClock, fault.Time(cert.NotBefore), fault.Time(now))
		case now.After(cert.NotAfter):
			return fault.New("if that is not the time, set the clock; if it is, the holder renews by itself once it reaches `ca`",
				"the certificate of %s is %w: it expired at %s and the clock says %s", name, ErrClock, fault.Time(cert.NotAfter), fault.Time(now))
		}
	}
	return nil
}

// VerifySince is Verify for a host that does not rely on its clock. It takes a chain that had not expired at a time
// which is known to have passed.
func (t *Trust) VerifySince(chain []*x509.Certificate, role Role, passed time.Time) (Name, error) {
	for _, cert := range append([]*x509.Certificate{t.Root}, chain[:min(len(chain), 2)]...) { // Verify checks that they are ours
		if cert.NotBefore.After(passed) {
			passed = cert.NotBefore
		}
	}
	return t.Verify(chain, role, passed)
}

// VerifyPeer returns the name in a server's chain. A minion must connect whatever its clock says, so it goes by the
// issue of its own certificate.
func (c *Credential) VerifyPeer(chain []*x509.Certificate, role Role) (Name, error) {
	if c.Name.Role == Minion {
		return c.Trust.VerifySince(chain, role, c.Chain[0].NotBefore)
	}
	return c.Trust.Verify(chain, role, time.Now())
}

// Source returns a part's current credential, which renewal replaces.
type Source func() *Credential

// ClientTLS accepts only a server with the role, under whatever host name.
func (s Source) ClientTLS(server Role) *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection checks the role in place of a host name
		VerifyConnection: func(state tls.ConnectionState) error {
			_, err := s().VerifyPeer(state.PeerCertificates, server)
			return err
		},
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return s().TLS(), nil },
	}
}

// ServerTLS asks for a client certificate and proves that the client holds its
// key. The caller verifies it, as only then can it tell the client what is wrong.
func (s Source) ServerTLS() *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		ClientAuth:             tls.RequestClientCert,
		SessionTicketsDisabled: true, // each connection proves the key afresh
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s().TLS(), nil },
	}
}
