// Package rootoftrust runs an installation under a real step-ca, and with its signing key in moto's AWS KMS.
// `make root-of-trust` installs both.
package rootoftrust

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.step.sm/crypto/jose"
	"go.step.sm/crypto/minica"
	"go.step.sm/crypto/pemutil"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

func TestMain(m *testing.M) { os.Exit(labtest.Main(m)) }

// post returns the body of an answer of 200 or 201.
func post(l *lab.Lab, client *http.Client, url string, header http.Header, body string) (answer string) {
	l.Helper()
	l.Until(url+" answers", func() error {
		req, err := http.NewRequest(http.MethodPost, url, strings.NewReader(body)) //nolint:noctx // the client has a time limit
		l.Check(err)
		req.Header = header
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		text, err := io.ReadAll(resp.Body)
		answer = string(text)
		if err != nil || resp.StatusCode > http.StatusCreated {
			l.Fatalf("%s: %s %s: %v", url, resp.Status, text, err)
		}
		return nil
	})
	return answer
}

// stepCA is an organisation's CA, whose issuing certificate may sign one more level.
type stepCA struct {
	*lab.Lab
	url    string
	key    *jose.JSONWebKey // of its provisioner
	client *http.Client
}

const (
	rootTemplate    = `{"subject": {{toJson .Subject}}, "keyUsage": ["certSign"], "basicConstraints": {"isCA": true, "maxPathLen": 2}}`
	issuingTemplate = `{"subject": {{toJson .Subject}}, "keyUsage": ["certSign"], "basicConstraints": {"isCA": true, "maxPathLen": 1}}`
	// saltgateTemplate is the one in docs/certificates.md.
	saltgateTemplate = `{"subject": {{ toJson .Subject }}, "sans": {{ toJson .SANs }}, "keyUsage": ["certSign", "crlSign"],
 "basicConstraints": {"isCA": true, "maxPathLen": 0}}`
	stepConfig = `{"root": "%[1]s/root.crt", "crt": "%[1]s/issuing.crt", "key": "%[1]s/issuing.key", "address": %[2]q, "dnsNames": ["127.0.0.1"],
"authority": {"backdate": "5m", "provisioners": [{"type": "JWK", "name": "saltgate", "key": %[3]s, "options": {"x509": {"template": %[4]q}}}]}}`
)

func startStepCA(l *lab.Lab) stepCA {
	company, err := minica.New(minica.WithRootTemplate(rootTemplate), minica.WithIntermediateTemplate(issuingTemplate))
	l.Check(err)
	dir, address := l.Path("step"), l.Addr()
	l.Write(filepath.Join(dir, "root.crt"), string(identity.ChainPEM(company.Root)))
	l.Write(filepath.Join(dir, "issuing.crt"), string(identity.ChainPEM(company.Intermediate)))
	_, err = pemutil.Serialize(company.Signer, pemutil.ToFile(filepath.Join(dir, "issuing.key"), 0o600))
	l.Check(err)
	key, err := jose.GenerateJWK("EC", "P-256", "ES256", "sig", "provisioner", 0)
	l.Check(err)
	public, err := json.Marshal(key.Public())
	l.Check(err)
	l.Write(filepath.Join(dir, "ca.json"), fmt.Sprintf(stepConfig, dir, address, public, saltgateTemplate))
	l.Daemon("step-ca", "env", "STEPPATH="+dir, "step-ca", filepath.Join(dir, "ca.json")).Start()
	roots := x509.NewCertPool()
	roots.AddCert(company.Root)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, DisableKeepAlives: true}
	return stepCA{l, "https://" + address + "/1.0/sign", key, &http.Client{Transport: transport, Timeout: lab.Patience}}
}

// sign does what `step ca sign` does, and returns the file with the chain.
func (s stepCA) sign(request string) string {
	csr, err := pemutil.ParseCertificateRequest([]byte(request))
	s.Check(err)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: s.key.Key}, new(jose.SignerOptions).WithHeader("kid", s.key.KeyID))
	s.Check(err)
	now := time.Now()
	claims := jose.Claims{
		ID: fmt.Sprint(now.UnixNano()), Issuer: "saltgate", Subject: csr.Subject.CommonName, Audience: jose.Audience{s.url},
		NotBefore: jose.NewNumericDate(now), Expiry: jose.NewNumericDate(now.Add(time.Minute)),
	}
	token, err := jose.Signed(signer).Claims(claims).Claims(map[string]any{"sans": []string{csr.URIs[0].String()}}).CompactSerialize()
	s.Check(err)
	answer := post(s.Lab, s.client, s.url, http.Header{}, fmt.Sprintf(`{"csr": %q, "ott": %q}`, request, token))
	file := s.Path("signed", claims.ID)
	s.Write(file, strings.Join(lab.Decode[struct{ CertChain []string }](s.Lab, answer).CertChain, ""))
	return file
}

// signerOf returns the serial number of the intermediate that has signed an identity.
func signerOf(l *lab.Lab, dir string) string {
	self, err := identity.Load(dir)
	l.Check(err)
	return self.Chain[1].SerialNumber.String()
}

// checkReplacement has a minion renew by itself under a new intermediate, which replace puts in place.
func checkReplacement(l *lab.Lab, replace func()) {
	l.StartCA("--cert-lifetime", "15s")
	l.Populate(1, "web1")
	web1 := l.Minions[0]
	l.Masters[0].Ping(web1)
	first := signerOf(l, web1.ShimDir)
	replace()
	for _, dir := range []string{web1.ShimDir, l.Gateways[0].Dir, l.Masters[0].BridgeDir} {
		l.Until(dir+" has a certificate of the new intermediate", func() error { return lab.Unless(signerOf(l, dir) != first, "it has not") })
	}
	l.AddMinions("web2")
	l.Settle()
	l.Masters[0].Ping(l.Minions...)
	if enrolments := strings.Count(l.Admin("ca", "audit", "web1"), "issue"); enrolments != 1 {
		l.Errorf("web1 has enrolled %d times", enrolments)
	}
}

func TestAnIntermediateFromStepCA(t *testing.T) {
	labtest.NeedLong(t)
	labtest.Need(t, "step-ca")
	l := labtest.New(t)
	company := startStepCA(l)
	l.Admin("ca", "install", company.sign(l.Admin("ca", "request")), "--url", l.URL)
	checkReplacement(l, func() { l.Admin("ca", "install", company.sign(l.Admin("ca", "request"))) })
	if keys := l.Try("grep", "-rlF", strings.Split(labtest.Read(l.Path("step", "issuing.key")), "\n")[1], l.CADir).Out; keys != "" {
		t.Errorf("the issuer's key is in %s", keys)
	}
	if _, err := os.Stat(filepath.Join(l.CADir, "ca", "root.key")); err == nil {
		t.Error("the CA has a root's key")
	}
}

func TestASigningKeyInAWSKMS(t *testing.T) {
	labtest.NeedLong(t)
	labtest.Need(t, "moto_server")
	l := labtest.New(t)
	port := l.Port()
	endpoint := fmt.Sprint("http://127.0.0.1:", port)
	server, err := exec.LookPath("moto_server")
	l.Check(err)
	python := filepath.Join(filepath.Dir(server), "python")
	moto := l.Daemon("moto", python, "testdata/moto_kms.py", "-H", "127.0.0.1", "-p", fmt.Sprint(port)).Start()
	newKey := func(spec string) string {
		header := http.Header{
			"X-Amz-Target": {"TrentService.CreateKey"}, "Content-Type": {"application/x-amz-json-1.1"},
			"Authorization": {"AWS4-HMAC-SHA256 Credential=test/20260101/eu-west-1/kms/aws4_request, SignedHeaders=host, Signature=0"},
		}
		answer := post(l, &http.Client{Timeout: lab.Patience}, endpoint, header, `{"KeyUsage": "SIGN_VERIFY", "KeySpec": "`+spec+`"}`)
		return "awskms:region=eu-west-1;key-id=" + lab.Decode[struct{ KeyMetadata struct{ KeyID string } }](l, answer).KeyMetadata.KeyID
	}
	// The lab gives each program a made-up account, and drops every other setting of AWS.
	wrapper := l.Path("saltgate")
	l.Write(wrapper, fmt.Sprintf("#!/bin/sh\nexport AWS_ENDPOINT_URL_KMS=%s\nexec %s \"$@\"\n", endpoint, l.Saltgate))
	l.Check(os.Chmod(wrapper, 0o700))
	l.Saltgate = wrapper

	labtest.Refused(t, l.TryAdmin("ca", "init", "--url", l.URL, "--kms-key", newKey("RSA_2048")), "not P-256")
	labtest.Refused(t, l.TryAdmin("ca", "init", "--url", l.URL, "--kms-key", "awskms:region=eu-west-1;key-id=none"), "open the key")
	l.Admin("ca", "init", "--url", l.URL, "--kms-key", newKey("ECC_NIST_P256"))
	checkReplacement(l, func() {
		labtest.Refused(t, l.TryAdmin("ca", "rotate"), "is in a KMS")
		l.Admin("ca", "rotate", "--kms-key", newKey("ECC_NIST_P256"))
	})
	signer, err := os.ReadFile(filepath.Join(l.CADir, "ca", "signer.pem"))
	if err != nil || bytes.Contains(signer, []byte("PRIVATE KEY")) {
		t.Errorf("the signing key is on disk: %v", err)
	}
	moto.Kill()
	labtest.Refused(t, l.TryAdmin("ca", "token"), "KMS")
}
