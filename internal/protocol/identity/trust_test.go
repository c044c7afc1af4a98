package identity_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/testca"
)

func TestOnlyThisRealmsSignerCounts(t *testing.T) {
	ca, key := testca.New(t), testca.Key(t)
	leaf := testca.Leaf(web, time.Now(), time.Hour)
	// through makes an intermediate under by, and a chain under that.
	through := func(by record.Signer, change func(*x509.Certificate)) []*x509.Certificate {
		template := testca.Authority("between")
		template.URIs = []*url.URL{identity.SignerURI(ca.Trust.Realm)}
		change(template)
		between := record.Signer{Key: testca.Key(t)}
		between.Cert = testca.Certify(t, by, template, between.Key.Public())
		return []*x509.Certificate{testca.Certify(t, between, leaf, &key.PublicKey), between.Cert, by.Cert}
	}
	unchanged := func(*x509.Certificate) {}
	if _, err := ca.Trust.Issued(through(ca.Root, unchanged)); err != nil {
		t.Errorf("a second signer of the realm: %v", err)
	}
	minion, authority := ca.Issue(t, web), testca.Authority("sub")
	authority.URIs = leaf.URIs
	byMinion := testca.Certify(t, record.Signer{Cert: minion.Chain[0], Key: minion.Key}, leaf, &key.PublicKey)
	for why, chain := range map[string][]*x509.Certificate{
		"another root":             testca.New(t).Issue(t, web).Chain,
		"another realm":            testca.Under(t, ca.Root, "other").Issue(t, web).Chain,
		"an unmarked intermediate": through(ca.Root, func(c *x509.Certificate) { c.URIs = nil }),
		"a signer that is no CA":   through(ca.Root, func(c *x509.Certificate) { c.IsCA = false }),
		"a signer two below root":  through(ca.Signer, unchanged),
		"the root itself":          {testca.Certify(t, ca.Root, leaf, &key.PublicKey), ca.Root.Cert},
		"a minion as signer":       append([]*x509.Certificate{byMinion}, minion.Chain...),
		"a borrowed signer":        {byMinion, ca.Signer.Cert},
		"no signer":                minion.Chain[:1],
		"a CA as leaf":             ca.Chain(t, authority, &key.PublicKey),
	} {
		if name, err := ca.Trust.Issued(chain); !errors.Is(err, identity.ErrForeign) {
			t.Errorf("%s gave %s, %v", why, name, err)
		}
	}
	if _, err := ca.Trust.Issued(nil); err == nil {
		t.Error("no chain at all passed")
	}
}

func TestAWrongClockIsNamed(t *testing.T) {
	ca, issued := testca.New(t), time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	chain := ca.IssueAt(t, web, issued, time.Hour).Chain
	for after, want := range map[time.Duration]string{
		-identity.Backdate: "", time.Hour: "",
		-6 * time.Minute: "starts at 2030-01-01T11:55:00Z and the clock says 2030-01-01T11:54:00Z",
		61 * time.Minute: "expired at 2030-01-01T13:00:00Z and the clock says 2030-01-01T13:01:00Z",
	} {
		_, err := ca.Trust.Verify(chain, identity.Minion, issued.Add(after))
		if want == "" {
			check(t, err)
		} else if !errors.Is(err, identity.ErrClock) || !strings.Contains(err.Error(), want) || fault.Hint(err) == "" {
			t.Errorf("after %s: %v", after, err)
		}
	}
	late := ca.Signer.Cert.NotAfter.Add(time.Hour)
	if _, err := ca.Trust.Verify(ca.IssueAt(t, web, late, time.Hour).Chain, identity.Minion, late); !errors.Is(err, identity.ErrClock) {
		t.Errorf("an expired signer gave %v", err)
	}
}

func TestTLSAcceptsOneRoleAndShowsTheClient(t *testing.T) {
	ca := testca.New(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	shake := func(server *identity.Credential) (client []*x509.Certificate, err error) {
		var serving sync.WaitGroup
		serving.Go(func() {
			if raw, err := listener.Accept(); err == nil {
				defer raw.Close()
				if conn := tls.Server(raw, testca.Source(server).ServerTLS()); conn.Handshake() == nil {
					client = conn.ConnectionState().PeerCertificates
				}
			}
		})
		conn, err := tls.Dial("tcp", listener.Addr().String(), testca.Source(ca.Issue(t, web)).ClientTLS(identity.Gateway))
		serving.Wait()
		if err == nil {
			conn.Close()
		}
		return client, err
	}
	chain, err := shake(ca.Issue(t, gateway))
	check(t, err)
	if name, err := ca.Trust.Issued(chain); name != web || err != nil {
		t.Errorf("the server saw %s, %v", name, err)
	}
	stolen := ca.Issue(t, gateway)
	stolen.Key = testca.Key(t)
	for why, server := range map[string]*identity.Credential{
		"a minion": ca.Issue(t, web), "another CA's gateway": testca.New(t).Issue(t, gateway), "a stolen certificate": stolen,
	} {
		if chain, err := shake(server); err == nil || chain != nil {
			t.Errorf("%s passed for a gateway", why)
		}
	}
}

func TestAHostWithNoClockTakesACertificateFromBeforeItsIssuers(t *testing.T) {
	ca := testca.New(t)
	gateway := ca.Issue(t, identity.NewName(identity.Gateway, "", "edge"))
	leaf := *gateway.Chain[0]
	leaf.NotBefore = ca.Root.Cert.NotBefore.Add(-time.Hour)
	chain := []*x509.Certificate{testca.Certify(t, ca.Signer, &leaf, leaf.PublicKey), ca.Signer.Cert}
	if _, err := ca.Trust.VerifySince(chain, identity.Gateway, leaf.NotBefore); err != nil {
		t.Error(err)
	}
}
