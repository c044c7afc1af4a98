package kinds

import (
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/identity"
)

const (
	takesV2      = "minimum_auth_version: 2\n"
	signs        = "minion_sign_messages: True\n"
	dropUnsigned = "require_minion_sign_messages: True\ndrop_messages_signature_fail: True\n"
)

func TestOrdinaryMasters(t *testing.T) {
	const dummy = "proxy: {proxytype: dummy}\n"
	group{release: v3007, config: takesV2, kinds: []kind{
		{name: "`zeromq`, protocol version 2", id: "old", release: v2},
		{name: "`zeromq`", id: "new", release: v3008},
		{name: "`zeromq`, configuration as people write it", id: "written", release: v3006, write: writeAsPeopleDo},
		{name: "the first of two proxy minions", id: "switch1", release: v3007, proxy: true, config: dummy},
		{name: "the second of two proxy minions", id: "switch2", release: v3007, proxy: true, config: dummy},
	}}.run(t)
}

func TestMastersOnTCP(t *testing.T) {
	group{name: ", masters on `tcp`", release: v3006, config: takesV2 + "transport: tcp\n", start: followTheHint, kinds: []kind{
		{name: "`tcp`, protocol version 2", id: "old", release: v2, transport: "tcp"},
		{name: "`tcp`", id: "tcp6", release: v3006, transport: "tcp"},
		{name: "`tcp`", id: "tcp8", release: v3008, transport: "tcp", stockSays: "KeyError: 'enc'"},
	}}.run(t)
}

func TestMastersOnWS(t *testing.T) {
	group{name: ", masters on `ws`", release: v3008, config: "transport: ws\n", start: followTheHint, kinds: []kind{
		{name: "`ws`", id: "ws7", release: v3007, transport: "ws", stockFails: []step{restarted}},
		{name: "`ws`", id: "ws8", release: v3008, transport: "ws", stockFails: []step{restarted}},
	}}.run(t)
}

func TestSSL(t *testing.T) {
	group{
		release: v3006,
		config:  "transport: tcp\nssl: {certfile: $LAB/tls.pem, keyfile: $LAB/tls.pem}\n",
		start:   followTheHint,
		kinds: []kind{
			{name: "`tcp` with `ssl`, masters too", id: "ssl", release: v3006, transport: "tcp", config: "ssl: {ca_certs: $LAB/tls.pem}\n"},
		},
	}.run(t)
}

func TestOldMasters(t *testing.T) {
	group{name: ", masters on protocol version 2 that drop unsigned returns", release: v2, config: dropUnsigned, kinds: []kind{
		{name: "`minion_sign_messages`", id: "new", release: v3008, config: signs, stockSays: "KeyError: 'session'"},
		{name: "`minion_sign_messages`", id: "old", release: v2, config: signs, stockSays: "dropping message from old"},
	}}.run(t)
}

func TestSignedAndFilteredJobs(t *testing.T) {
	const both = "sign_pub_messages: True\nzmq_filtering: True\n"
	const sha224 = "encryption_algorithm: OAEP-SHA224\nsigning_algorithm: PKCS1v15-SHA224\n"
	group{release: v3006, config: both + "publish_signing_algorithm: PKCS1v15-SHA224\n", kinds: []kind{
		{name: "SHA-224, `sign_pub_messages`, `zmq_filtering`", id: "sha6", release: v3006, config: both + sha224},
		{name: "SHA-224, `sign_pub_messages`, `zmq_filtering`", id: "sha7", release: v3007, config: both + sha224},
	}}.run(t)
}

func TestSignedReturns(t *testing.T) {
	group{
		name: ", masters that drop unsigned returns", release: v3006,
		// A master has no default for this option, and fails on every signed return without it.
		config: dropUnsigned + "signing_algorithm: PKCS1v15-SHA1\n",
		kinds:  []kind{{name: "`minion_sign_messages`", id: "signer", release: v3006, config: signs}},
	}.run(t)
}

func TestShortSessions(t *testing.T) {
	const session = 15 * time.Second
	group{
		// Outside a cluster, 3007.8 expires only its request keys by this, and not its job key.
		release: v3006, config: fmt.Sprintf("publish_session: %.0f\nloop_interval: 2\n", session.Seconds()),
		kinds: []kind{{name: fmt.Sprintf("`publish_session` of %.0f s", session.Seconds()), id: "brief", release: v3007}},
		after: func(s *side) {
			for i, bus := range s.buses {
				before := len(bus.Tagged("key"))
				s.Until("the master changes its key", func() error { return lab.Unless(len(bus.Tagged("key")) > before, "it has not") })
				s.job(ping, []int{i}, "*", "test.ping")
			}
		},
	}.run(t)
}

// followTheHint adds to a master's file just what its bridge asks for.
func followTheHint(l *lab.Lab, m *lab.Master) {
	refusal := l.Try(append(m.Bridge.Args, "--token", l.Token("--role", "bridge"))...)
	_, lines, found := strings.Cut(refusal.Err, "and restart it: ")
	if refusal.Status == 0 || !found {
		l.Fatalf("the bridge of a master on tcp said %+v", refusal)
	}
	// Two masters share this host, so only the numbers are the lab's.
	port := l.Port() - 2
	lines = regexp.MustCompile(`\b470[56]\b`).ReplaceAllStringFunc(lines, func(string) string { port++; return strconv.Itoa(port) })
	path := filepath.Join(m.Dir, "master")
	text, err := os.ReadFile(path)
	l.Check(err)
	l.Write(path, string(text)+lines)
	m.Start()
}

// writeAsPeopleDo has a byte-order mark, CRLF, an include, minion.d, quoted
// numbers, a list of masters, and the id in minion_id.
func writeAsPeopleDo(l *lab.Lab, m *lab.Minion, port int) {
	paths, err := os.ReadFile(filepath.Join(m.Dir, "minion"))
	l.Check(err)
	for name, text := range map[string]string{
		"minion":          "\ufeff# Ours\ninclude:\n  - site/*.conf\n",
		"site/paths.conf": "\ufeff" + string(paths),
		"minion.d/master.conf": "\ufeffmaster:\n  - 127.0.0.1\n  - 127.0.0.2\n" +
			strings.Replace(direct(port), strconv.Itoa(port), fmt.Sprintf("'%d'", port), 1),
		"etc/salt/minion_id": m.ID + "\n", // Salt would take a mark here for part of the id
	} {
		l.Write(filepath.Join(m.Dir, name), strings.ReplaceAll(text, "\n", "\r\n"))
	}
}

// writeCertificate makes the one for Salt's `ssl`.
func writeCertificate(l *lab.Lab) {
	key, err := identity.NewKey()
	l.Check(err)
	template := &x509.Certificate{
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	template.Subject.CommonName = labtest.Fleet
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	l.Check(err)
	text, err := identity.KeyPEM(key)
	l.Check(err)
	l.Write(l.Path("tls.pem"), string(identity.ChainPEM(&x509.Certificate{Raw: der}))+string(text))
}
