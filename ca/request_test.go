package ca

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/testca"
)

// signRequest plays an organisation's CA. e2e/rootoftrust has a real one.
func signRequest(t *testing.T, d Dir, by record.Signer, change func(*x509.Certificate)) *x509.Certificate {
	t.Helper()
	text, err := d.Request("")
	if err != nil {
		t.Fatal(err)
	}
	block, _ := pem.Decode(text)
	csr, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		t.Fatal(err)
	}
	template := testca.Authority(csr.Subject.CommonName)
	template.URIs = csr.URIs
	change(template)
	return testca.Certify(t, by, template, csr.PublicKey)
}

func TestAnIntermediateFromAnotherCA(t *testing.T) {
	d, company, other := Dir{Path: t.TempDir(), Password: "a password"}, testca.New(t).Root, testca.New(t).Root
	install := func(certs ...*x509.Certificate) string {
		isNew, err := d.Install(t.Context(), nil, certs)
		return fmt.Sprint(isNew, " ", err)
	}
	want := func(got, part string) {
		t.Helper()
		if !strings.Contains(got, part) {
			t.Errorf("got %s, want %q in it", got, part)
		}
	}
	asAsked := func(*x509.Certificate) {}
	want(install(company.Cert), "no request")
	for refusal, change := range map[string]func(*x509.Certificate){
		"not that of a CA": func(c *x509.Certificate) { c.IsCA, c.MaxPathLen, c.MaxPathLenZero = false, 0, false },
		"lacks the name":   func(c *x509.Certificate) { c.URIs = nil },
		"not be valid":     func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} },
		"expired":          func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) },
	} {
		want(install(signRequest(t, d, company, change), company.Cert), refusal)
	}
	first := signRequest(t, d, company, asAsked)
	want(install(company.Cert), "for the request's key")
	want(install(first, other.Cert), "its issuer")
	want(install(other.Cert, company.Cert, first), "true <nil>")
	if _, err := os.Stat(d.file(rootKeyFile)); err == nil {
		t.Error("the directory has a root's key")
	}

	want(install(signRequest(t, d, other, asAsked), other.Cert), "is not from")
	second := signRequest(t, d, company, func(c *x509.Certificate) { c.NotBefore = time.Now().Add(2*time.Second - identity.Backdate) })
	want(install(second), "false <nil>")
	if time.Since(second.NotBefore) < identity.Backdate {
		t.Error("it is in use before the certificates that it signs would be valid")
	}
	admin, err := identity.Load(d.AdminDir())
	if err != nil {
		t.Fatal(err)
	}
	if signer, err := d.signer(admin.Trust); err != nil || !signer.Cert.Equal(second) || !admin.Chain[1].Equal(first) {
		t.Errorf("an identity from the first intermediate does not trust the second: %v", err)
	}
}
