package networks

import (
	"bufio"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/testca"
)

const (
	password      = "open-sesame"
	wrongPassword = "wrong-sesame"
	oddPassword   = "p@ss:w/rd-sesame"
)

func awaitPort(l *lab.Lab, addr string) string {
	l.Until(addr+" listens", func() error {
		conn, err := net.Dial("tcp", addr)
		if err == nil {
			conn.Close()
		}
		return err
	})
	return addr
}

// Each proxy dials from an address of its own, which shows who came through it.

func startTinyproxy(l *lab.Lab, source string) string {
	port := l.Port()
	l.Write(l.Path("tinyproxy.conf"), fmt.Sprintf("Listen 127.0.0.1\nPort %d\nBind %s\nBasicAuth ann %s\n", port, source, password))
	l.Daemon("tinyproxy", "tinyproxy", "-d", "-c", l.Path("tinyproxy.conf")).Start()
	return awaitPort(l, fmt.Sprint("127.0.0.1:", port))
}

func startMicrosocks(l *lab.Lab, source string) string {
	port := fmt.Sprint(l.Port())
	l.Daemon("microsocks", "microsocks", "-i", "127.0.0.1", "-p", port, "-b", source, "-u", "ann", "-P", oddPassword).Start()
	return awaitPort(l, "127.0.0.1:"+port)
}

func serverTLS(cred *identity.Credential) *tls.Config {
	config := testca.Source(cred).ServerTLS()
	config.ClientAuth = tls.NoClientCert
	return config
}

// addTLS gives a proxy an https:// address.
func addTLS(l *lab.Lab, proxy string, cred *identity.Credential) string {
	listener := tls.NewListener(listen(l), serverTLS(cred))
	serve(l, listener, func(client net.Conn) {
		if server, err := net.Dial("tcp", proxy); err == nil {
			splice(client, server, func() {})
		}
	})
	return listener.Addr().String()
}

// startOwnProxy connects everybody to one address, whatever name they ask for.
// With a credential it inspects TLS: it ends it, and encrypts again.
func startOwnProxy(l *lab.Lab, source, to string, inspector *identity.Credential) string {
	listener := listen(l)
	serve(l, listener, func(client net.Conn) {
		if req, err := http.ReadRequest(bufio.NewReader(client)); err != nil || req.Method != http.MethodConnect {
			return
		}
		server, err := dialFrom(source, to)
		if err != nil {
			return
		}
		fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
		if inspector != nil {
			client = tls.Server(client, serverTLS(inspector))
			server = tls.Client(server, &tls.Config{InsecureSkipVerify: true}) //nolint:gosec // it is the test's own balancer
		}
		splice(client, server, func() {})
	})
	return listener.Addr().String()
}

// startStripper serves only /salt/, and takes that off the path.
func startStripper(l *lab.Lab, g *lab.Gateway) string {
	mux := http.NewServeMux()
	mux.Handle("/salt/", http.StripPrefix("/salt", httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: g.Addr})))
	server := httptest.NewTLSServer(mux)
	l.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func checkNoPassword(t *testing.T, what, text string) {
	t.Helper()
	if strings.Contains(text, "sesame") || strings.Contains(text, base64.StdEncoding.EncodeToString([]byte("ann:"+password))) {
		t.Errorf("%s shows a password:\n%s", what, text)
	}
}

func tryJoin(l *lab.Lab, m *lab.Minion, env []string, flags ...string) lab.Result {
	args := slices.Concat([]string{"env"}, env, m.JoinCommand("--token", l.Token("--id", m.ID)))
	return l.Try(append(args, flags...)...)
}

// way is how one minion joins, and the address that it must then come from.
type way struct {
	id, from   string
	env, flags []string
}

// walk enrols, connects and renews by each way. Only join is told of it.
func walk(t *testing.T, l *lab.Lab, ways ...way) {
	want, before := map[string]string{}, len(l.Minions)
	for _, w := range ways {
		m := l.NewMinion(labtest.Fleet, w.id, "")
		r := tryJoin(l, m, w.env, w.flags...)
		checkNoPassword(t, "join", r.Out+r.Err)
		if r.Status != 0 {
			t.Fatalf("%s: %s", w.id, r.Err)
		}
		want[m.Start().ID] = w.from
	}
	minions := l.Minions[before:]
	for _, m := range minions {
		m.Shim.Says("certificate renewed")
	}
	l.Settle()
	l.Masters[0].Ping(minions...)
	awaitAddresses(l, want)
	seen := map[string]bool{}
	for _, record := range lab.Decode[[]caapi.AuditRecord](l, l.Admin("ca", "audit", "--json", "--limit", "1000")) {
		if from, ok := want[record.Name.ID]; ok && record.Action != "token" {
			seen[record.Action+" "+record.Name.ID] = true
			if !strings.HasPrefix(record.From, net.JoinHostPort(from, "")) {
				t.Errorf("%s should have come from %s: %+v", record.Name.ID, from, record)
			}
		}
	}
	for _, m := range minions {
		if !seen["issue "+m.ID] || !seen["renew "+m.ID] {
			t.Errorf("the audit lacks the enrolment or a renewal of %s", m.ID)
		}
		checkNoPassword(t, m.Shim.Name, m.Shim.Log()+l.Run(l.Shim, "status", "--dir", m.ShimDir)+fmt.Sprint(m.Status()))
		checkNoPassword(t, "status.json", labtest.Read(m.ShimDir, "status.json"))
		if info, err := os.Stat(filepath.Join(m.ShimDir, "shim.json")); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("others can read the proxy's password: %v, %v", info, err)
		}
	}
}

func startCentre(l *lab.Lab) *lab.Gateway {
	l.StartCA("--cert-lifetime", "15s")
	l.AddMaster()
	return l.AddGateway(haproxyEnds.gatewayFlags()...)
}

func startBalancer(t *testing.T, l *lab.Lab, addr string) *balancer {
	b := newBalancer(t, l, haproxyEnds, startCentre(l))
	b.addr, b.front = addr, addr
	b.start().awaitReady()
	return b
}

func TestProxiesCarryEnrolmentRenewalAndTheConnection(t *testing.T) {
	need(t, "haproxy", "tinyproxy", "microsocks")
	l := labtest.NewWithStandIns(t)
	addr := l.Addr()
	l.URL = "https://" + addr + "/edge/salt" // which HAProxy does not strip
	b := startBalancer(t, l, addr)
	tiny, socks := startTinyproxy(l, "127.0.0.21"), startMicrosocks(l, "127.0.0.22")
	proxyCert, proxyRoot, balancerRoot := certify(t, l, "proxy"), l.Path("proxy", "root.pem"), b.path("root.pem")
	secure, inspector := addTLS(l, tiny, proxyCert), startOwnProxy(l, "127.0.0.23", b.addr, proxyCert)
	login := "ann:" + password + "@"
	l.Write(l.Path("proxy-url"), "http://"+login+tiny+"\n")

	refused := l.NewMinion(labtest.Fleet, "refused", "")
	for _, c := range []struct {
		want  string
		flags []string
	}{
		{"user:password@", []string{"--proxy", tiny}},
		{"user:password@", []string{"--proxy", "http://ann:" + wrongPassword + "@" + tiny}},
		{"user:password@", []string{"--proxy", "socks5://ann:" + wrongPassword + "@" + socks}},
		{"user:password@", []string{"--proxy", "socks5://" + socks}},
		{"%XX", []string{"--proxy", "socks5://ann:" + oddPassword + "@" + socks}},
		{"--proxy-ca", []string{"--proxy", "https://" + login + secure}},
		{"--proxy-ca", []string{"--proxy", inspector, "--balancer-ca", balancerRoot}},
		{"--source", []string{"--source", "absent0"}},
	} {
		r := tryJoin(l, refused, nil, append(c.flags, "--wait", "1s")...)
		_, hint, _ := strings.Cut(r.Err, "\nhint: ")
		checkNoPassword(t, "join", r.Out+r.Err)
		if r.Status == 0 || !strings.Contains(hint, c.want) {
			t.Errorf("%q should fail with a hint at %s: %+v", c.flags, c.want, r)
		}
	}

	walk(t, l,
		way{"connect", "127.0.0.21", nil, []string{"--proxy-file", l.Path("proxy-url")}},
		way{"socks", "127.0.0.22", nil, []string{"--proxy", "socks5://" + url.UserPassword("ann", oddPassword).String() + "@" + socks}},
		way{"https", "127.0.0.21", nil, []string{"--proxy", "https://" + login + secure, "--proxy-ca", proxyRoot}},
		way{"inspected", "127.0.0.23", nil, []string{"--proxy", inspector, "--proxy-ca", proxyRoot, "--balancer-ca", balancerRoot}},
		way{"exempt", "127.0.0.24", []string{"NO_PROXY=127.0.0.0/8"}, []string{"--proxy", login + tiny, "--source", "127.0.0.24"}},
		way{"interface", "127.0.0.1", nil, []string{"--source", "lo"}},
	)

	wrong := l.Try(l.Shim, "doctor", "--dir", l.Minions[1].ShimDir, "--proxy", "http://ann:"+wrongPassword+"@"+tiny)
	checkNoPassword(t, "doctor", wrong.Out+wrong.Err)
	if !strings.Contains(wrong.Out, "proxy-auth") {
		t.Errorf("doctor missed the wrong password: %+v", wrong)
	}
}

// The name has no address, so only the proxy can get there. The balancer strips a prefix.
func TestJoinStoresTheProxyOfItsEnvironment(t *testing.T) {
	l := labtest.NewWithStandIns(t)
	l.URL = "https://salt.test/salt/"
	proxy := startOwnProxy(l, "127.0.0.21", startStripper(l, startCentre(l)), nil)
	walk(t, l, way{"web1", "127.0.0.21", []string{"HTTPS_PROXY=http://ann:" + password + "@" + proxy, "NO_PROXY=other.test"}, nil})
}

func TestIPv6(t *testing.T) {
	need(t, "haproxy")
	probe, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		labtest.Skip(t, "this host has no IPv6")
	}
	probe.Close()
	l := labtest.NewWithStandIns(t)
	addr := fmt.Sprint("[::1]:", l.Port())
	l.URL = "https://" + addr
	startBalancer(t, l, addr)
	walk(t, l, way{"web1", "::1", nil, nil})
}
