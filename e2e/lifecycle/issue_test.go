package lifecycle

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/minionshim"
)

func writePEM(l *lab.Lab, name, kind string, der []byte) string {
	l.Write(l.Path(name), string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	return l.Path(name)
}

// greedyRequest writes a request that asks to be an admin, and returns its key.
func greedyRequest(l *lab.Lab) (file, keyPEM string) {
	key, err := identity.NewKey()
	l.Check(err)
	boss := identity.NewName(identity.Admin, "", "boss")
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject: pkix.Name{CommonName: "boss"}, DNSNames: []string{"boss.example.com"}, URIs: []*url.URL{boss.URI()},
	}, key)
	l.Check(err)
	text, err := identity.KeyPEM(key)
	l.Check(err)
	return writePEM(l, "greedy.csr", "CERTIFICATE REQUEST", der), string(text)
}

func TestIssue(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	labtest.Refused(t, l.TryAdmin("ca", "list"), "holds no identity")
	labtest.Refused(t, l.TryAdmin("ca", "serve"), "holds no CA")
	l.Admin("ca", "init", "--url", l.URL)
	labtest.Refused(t, l.TryAdmin("ca", "init"), "already holds a CA")

	offline, online, requested := newMinion(l, "offline"), newMinion(l, "online"), newMinion(l, "requested")
	issue := func(id, out string, flags ...string) lab.Result {
		return l.TryAdmin(append([]string{"ca", "issue", "--id", id, "--out", out}, flags...)...)
	}
	labtest.Refused(t, issue(online.ID, online.ShimDir), "reach the CA")
	labtest.Refused(t, issue(offline.ID, offline.ShimDir, "--offline", "--cert-lifetime", "0s"), "lifetime is below")
	succeeded(t, issue(offline.ID, offline.ShimDir, "--offline"))
	labtest.Refused(t, issue(offline.ID, l.Path("twin"), "--offline"), "enrolled already")
	csr, key := greedyRequest(l)
	succeeded(t, issue(requested.ID, requested.ShimDir, "--offline", "--csr", csr))
	l.Write(filepath.Join(requested.ShimDir, identity.KeyFile), key)
	if leaf := credential(l, requested.ShimDir).Chain[0]; strings.Contains(string(leaf.Raw), "boss") ||
		len(leaf.ExtKeyUsage) != 1 || fmt.Sprint(leaf.URIs) != "[saltgate://minion/default/requested]" {
		t.Errorf("the request got %v, %v and %v", leaf.Subject, leaf.URIs, leaf.ExtKeyUsage)
	}

	small(l, 0)
	succeeded(t, issue(online.ID, online.ShimDir))
	labtest.Refused(t, issue(online.ID, l.Path("twin")), "enrolled already")
	labtest.Refused(t, issue("other", online.ShimDir), "holds the identity of")
	labtest.Refused(t, issue("other", l.Path("other"), "--csr", filepath.Join(online.ShimDir, identity.CertFile)), "no certificate request")
	labtest.Refused(t, issue("other", l.Path("other"), "--role", "nats"), "host names are for NATS")
	for _, m := range l.Minions {
		succeeded(t, m.TryJoin())
		m.Shim.Start()
		m.Await("connected", func(s minionshim.Status) bool { return s.Connected })
		cred := credential(l, m.ShimDir)
		if e := inspect(l, m.ID); e.Serial != cred.Chain[0].SerialNumber.Text(16) || !e.Expires.Equal(cred.Chain[0].NotAfter) {
			t.Errorf("inspect says %+v", e)
		}
		want := fmt.Sprintf("%x", sha256.Sum256(cred.Trust.Root.Raw))
		if got := l.Run(l.Saltgate, "ca", "fingerprint", "--dir", m.ShimDir); got != want || l.Admin("ca", "fingerprint") != want {
			t.Errorf("the fingerprint is %s, not %s", got, want)
		}
	}
	contains(t, l.Admin("ca", "list"), "offline", "online", "requested", "gw1", "admin")
	labtest.Refused(t, l.TryAdmin("ca", "inspect", "other"), "nobody on the roster")

	l.Admin("ca", "revoke", online.ID)
	l.Run(l.Shim, "rekey", "--dir", requested.ShimDir)
	for id, want := range map[string]string{offline.ID: "issue refuse", online.ID: "issue refuse revoke", requested.ID: "issue rekey"} {
		if got := actions(l, id); got != want {
			t.Errorf("the records of %s are %q, not %q", id, got, want)
		}
	}

	// Each certificate has one record, and each record is a certificate that arrived.
	brief := newMinion(l, "brief")
	succeeded(t, issue(brief.ID, brief.ShimDir, "--offline", "--cert-lifetime", "10s"))
	first := credential(l, brief.ShimDir).Chain[0]
	succeeded(t, brief.TryJoin())
	l.Until("the CA has taken it in", func() error { return lab.Unless(actions(l, brief.ID) == "issue", "it has not") })
	brief.Shim.Start().Says("certificate renewed")
	if got := audit(l, brief.ID); actions(l, brief.ID) != "issue renew" || got[0].Serial != first.SerialNumber.Text(16) ||
		got[1].Serial != credential(l, brief.ShimDir).Chain[0].SerialNumber.Text(16) {
		t.Errorf("an issue and a renewal left %+v", got)
	}
}

func TestRootsAndPasswords(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	l.Check(err)
	root := func(name string, isCA bool) string {
		template := &x509.Certificate{
			Subject:               pkix.Name{CommonName: name},
			NotAfter:              time.Now().AddDate(2, 0, 0),
			IsCA:                  isCA,
			BasicConstraintsValid: true,
		}
		der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
		l.Check(err)
		return writePEM(l, name+".pem", "CERTIFICATE", der)
	}
	cert, keyFile := root("org", true), writePEM(l, "org.key", "RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key))
	_, other := greedyRequest(l)
	l.Write(l.Path("other.key"), other)
	l.Write(l.Path("right"), "correct horse\n")
	l.Write(l.Path("wrong"), "battery staple\n")
	right := "--password-file=" + l.Path("right")

	labtest.Refused(t, l.TryAdmin("ca", "init", "--root-cert", root("leaf", false), "--root-key", keyFile), "cannot sign an intermediate")
	labtest.Refused(t, l.TryAdmin("ca", "init", "--root-cert", cert, "--root-key", l.Path("other.key")), "sign the intermediate")
	l.Admin("ca", "init", "--url", l.URL, "--root-cert", cert, "--root-key", keyFile, right)
	for path, content := range tree(l, l.Path("centre", "ca")) {
		if strings.Contains(strings.ReplaceAll(content, "ENCRYPTED PRIVATE KEY", ""), "PRIVATE KEY") || strings.HasSuffix(path, "root.key") {
			t.Errorf("%s holds a bare key, or the root's", path)
		}
	}
	for _, command := range [][]string{
		{"ca", "serve", "--ca-listen", l.CAAddr, "--nats-listen", l.NATSAddr},
		{"ca", "rotate", "--root-key", keyFile},
		{"ca", "issue", "--offline", "--id", "x", "--out", l.Path("x")},
	} {
		labtest.Refused(t, l.TryAdmin(command...), "is encrypted")
		labtest.Refused(t, l.TryAdmin(append(command, "--password-file", l.Path("wrong"))...), "cannot open the key")
	}

	small(l, 0, right)
	first := newMinion(l, "first").Join()
	l.Admin("ca", "rotate", right, "--root-key", keyFile)
	l.Until("the CA has the new intermediate", func() error {
		return lab.Unless(strings.Count(l.Centre.Log(), "signing with an intermediate") == 2, "it has not")
	})
	second := newMinion(l, "second").Join()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(read(l, cert)))
	for _, m := range l.Minions {
		chain, between := credential(l, m.ShimDir).Chain, x509.NewCertPool()
		between.AddCert(chain[1])
		_, err := chain[0].Verify(
			x509.VerifyOptions{Roots: roots, Intermediates: between, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}},
		)
		l.Check(err)
		m.Shim.Start()
		m.Await("connected", func(s minionshim.Status) bool { return s.Connected })
	}
	if credential(l, first.ShimDir).Chain[1].Equal(credential(l, second.ShimDir).Chain[1]) {
		t.Error("both are under one intermediate")
	}

	// Saltgate's own root key can live elsewhere too. Passwords are slow, so this CA has none.
	l.CADir = l.Path("own")
	l.Admin("ca", "init")
	l.Check(os.Rename(l.Path("own", "ca", "root.key"), l.Path("usb.key")))
	l.Admin("ca", "issue", "--offline", "--id", "x", "--out", l.Path("x"))
	labtest.Refused(t, l.TryAdmin("ca", "rotate"), "root.key")
	labtest.Refused(t, l.TryAdmin("ca", "rotate", "--root-key", l.Path("other.key")), "sign the intermediate")
	l.Admin("ca", "rotate", "--root-key", l.Path("usb.key"))
	l.Admin("ca", "issue", "--offline", "--id", "y", "--out", l.Path("y"))
	if x, y := credential(l, l.Path("x")), credential(l, l.Path("y")); x.Chain[1].Equal(y.Chain[1]) || !x.Trust.Root.Equal(y.Trust.Root) {
		t.Error("want a new intermediate under the same root")
	}
}
