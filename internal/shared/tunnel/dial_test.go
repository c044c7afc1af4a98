package tunnel_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	"go.uber.org/goleak"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	web  = identity.NewName(identity.Minion, "", "web")
	edge = identity.NewName(identity.Gateway, "", "edge")
)

// serve runs handler, behind TLS if there is a configuration.
func serve(t *testing.T, outer *tls.Config, handler http.HandlerFunc) string {
	s := httptest.NewUnstartedServer(handler)
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	if outer != nil {
		s.Listener = tls.NewListener(s.Listener, outer)
	}
	s.Start()
	t.Cleanup(s.Close)
	if outer != nil {
		return strings.Replace(s.URL, "http", "https", 1)
	}
	return s.URL
}

// echo chooses protocol, and sends back what it gets, inside TLS as inner if
// there is one.
func echo(protocol string, inner *identity.Credential) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ws, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{protocol}})
		if err != nil {
			return
		}
		conn := websocket.NetConn(context.Background(), ws, websocket.MessageBinary)
		defer conn.Close()
		if inner != nil {
			config := testca.Source(inner).ServerTLS()
			config.ClientAuth = tls.RequireAnyClientCert
			conn = tls.Server(conn, config)
		}
		_, _ = io.Copy(conn, conn)
	}
}

// balancer returns the TLS of a stranger at 127.0.0.1 who asks for client
// certificates, and the file of the root that vouches for it.
func balancer(t *testing.T) (*tls.Config, string) {
	public, roots := testca.New(t), filepath.Join(t.TempDir(), "root.pem")
	check(t, os.WriteFile(roots, identity.ChainPEM(public.Root.Cert), 0o600))
	return testca.Source(public.Issue(t, identity.NewName(identity.NATS, "", "balancer"))).ServerTLS(), roots
}

func dialer(t *testing.T, options tunnel.Options) tunnel.Dialer {
	t.Helper()
	d, err := options.Dialer()
	check(t, err)
	return d
}

func TestConnectReachesAGatewayThroughAnything(t *testing.T) {
	ca := testca.New(t)
	gateway := ca.Issue(t, edge)
	stranger, roots := balancer(t)
	old := stranger.Clone()
	old.MinVersion, old.MaxVersion = tls.VersionTLS12, tls.VersionTLS12
	for name, c := range map[string]struct {
		outer  *tls.Config
		roots  string
		nested bool
	}{
		"direct":                     {testca.Source(gateway).ServerTLS(), "", false},
		"direct, with roots set":     {testca.Source(gateway).ServerTLS(), roots, false},
		"plain HTTP":                 {nil, "", true},
		"an unknown balancer":        {stranger, "", true},
		"a known balancer":           {stranger, roots, true},
		"a balancer with TLS 1.2":    {old, "", true},
		"a minion that ends the TLS": {testca.Source(ca.Issue(t, web)).ServerTLS(), "", true},
	} {
		t.Run(name, func(t *testing.T) {
			base := serve(t, c.outer, func(w http.ResponseWriter, r *http.Request) {
				switch {
				case r.URL.Path != "/salt"+wire.ConnectPath:
					http.NotFound(w, r)
				case r.TLS != nil && len(r.TLS.PeerCertificates) > 0:
					echo(wire.Direct, nil)(w, r)
				default:
					echo(wire.Nested, gateway)(w, r)
				}
			})
			link, err := dialer(t, tunnel.Options{BalancerCA: c.roots}).Connect(t.Context(), base+"/salt/", ca.Issue(t, web))
			check(t, err)
			defer link.Close()
			if link.Nested != c.nested || link.Gateway != edge {
				t.Errorf("reached %s, nested %t", link.Gateway, link.Nested)
			}
			const size = 60 << 10 // above the library's default limit
			check(t, link.Send(wire.Frame{Manifest: make([]byte, size)}))
			if f, err := link.Read(); err != nil || len(f.Manifest) != size {
				t.Errorf("%d bytes came back, %v", len(f.Manifest), err)
			}
		})
	}
}

func TestConnectRefusesAllButItsOwnGateways(t *testing.T) {
	ca := testca.New(t)
	stranger, _ := balancer(t)
	_, otherRoots := balancer(t)
	minion, expired := ca.Issue(t, web), ca.IssueAt(t, edge, time.Now().Add(-2*time.Hour), time.Hour)
	for name, c := range map[string]struct {
		outer   *tls.Config
		roots   string
		handler http.HandlerFunc
		want    string
	}{
		"direct from a balancer": {stranger, "", echo(wire.Direct, nil), identity.ErrForeign.Error()},
		"direct with no TLS":     {nil, "", echo(wire.Direct, nil), "no certificate"},
		"direct from a minion":   {testca.Source(minion).ServerTLS(), "", echo(wire.Direct, nil), "not of a gateway"},
		"nested from a minion":   {nil, "", echo(wire.Nested, minion), "not of a gateway"},
		"another installation":   {nil, "", echo(wire.Nested, testca.New(t).Issue(t, edge)), identity.ErrForeign.Error()},
		"an expired gateway":     {testca.Source(expired).ServerTLS(), "", echo(wire.Nested, expired), identity.ErrClock.Error()},
		"a balancer not vouched": {stranger, otherRoots, echo(wire.Nested, ca.Issue(t, edge)), "unknown authority"},
	} {
		link, err := dialer(t, tunnel.Options{BalancerCA: c.roots}).Connect(t.Context(), serve(t, c.outer, c.handler), minion)
		if err == nil {
			link.Close()
		}
		if fault.Hint(err) == "" || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s gave %v, want %q and a hint", name, err, c.want)
		}
	}
}

func TestAnAnswerThatIsNoWebSocketIsExplained(t *testing.T) {
	status := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "draining\x1b", code) }
	}
	elsewhere := serve(t, nil, echo(wire.Relay, nil))
	for _, c := range []struct {
		handler http.HandlerFunc
		lasting bool
		want    string
	}{
		{status(http.StatusServiceUnavailable), false, `503 Service Unavailable ("draining\x1b")`},
		{status(http.StatusTooManyRequests), false, "/readyz"},
		{status(http.StatusUpgradeRequired), true, "pass WebSocket upgrades"},
		{status(http.StatusNotFound), true, "404"},
		{status(http.StatusOK), true, "200"},
		{http.RedirectHandler(elsewhere, http.StatusFound).ServeHTTP, true, `redirects to "` + elsewhere},
		{echo("chat", nil), true, "Sec-WebSocket-Protocol"},
	} {
		_, err := tunnel.Dialer{}.Relay(t.Context(), serve(t, nil, c.handler))
		if err == nil || errors.Is(err, tunnel.ErrNotGateway) != c.lasting || !strings.Contains(err.Error()+fault.Hint(err), c.want) {
			t.Errorf("got %v (%s), want %q", err, fault.Hint(err), c.want)
		}
	}
	_, err := tunnel.Dialer{}.Relay(t.Context(), strings.Replace(elsewhere, "http", "https", 1))
	if !strings.Contains(fault.Hint(err), "--plain-http") {
		t.Errorf("TLS to a plain port gave %v (%s)", err, fault.Hint(err))
	}
}

func TestARenewalTakesItsOwnGatewayInPlaceOfABalancer(t *testing.T) {
	ca := testca.New(t)
	_, roots := balancer(t)
	gateway, d := ca.Issue(t, edge), dialer(t, tunnel.Options{BalancerCA: roots})
	base := serve(t, testca.Source(gateway).ServerTLS(), echo(wire.Relay, nil))
	for self, taken := range map[*identity.Credential]bool{ca.Issue(t, web): true, testca.New(t).Issue(t, web): false, nil: false} {
		d.Self = nil
		if self != nil {
			d.Self = testca.Source(self)
		}
		conn, err := d.Relay(t.Context(), base)
		if err == nil {
			conn.Close()
		}
		if (err == nil) != taken {
			t.Errorf("got %v, want it taken: %t", err, taken)
		}
	}
}

func TestRelayCarriesBytes(t *testing.T) {
	conn, err := tunnel.Dialer{}.Relay(t.Context(), serve(t, nil, echo(wire.Relay, nil)))
	check(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "hello")
	check(t, err)
	if got, err := io.ReadAll(io.LimitReader(conn, 5)); string(got) != "hello" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAConnectionEndsWithTheWebSocketsClose(t *testing.T) {
	ended := make(chan error, 1)
	url := serve(t, nil, func(w http.ResponseWriter, r *http.Request) {
		ws, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{wire.Relay}})
		if err == nil {
			_, _, err = ws.Read(context.Background())
		}
		ended <- err
	})
	conn, err := tunnel.Dialer{}.Relay(t.Context(), url)
	check(t, err)
	var reading sync.WaitGroup
	reading.Go(func() { _, _ = io.Copy(io.Discard, conn) }) // as a shim always is
	conn.Close()
	reading.Wait()
	if err := <-ended; websocket.CloseStatus(err) != websocket.StatusNormalClosure {
		t.Errorf("a balancer would log %v", err)
	}
}

func TestCheckURL(t *testing.T) {
	for text, good := range map[string]bool{
		"https://salt.example.com": true, "http://[::1]:8080/salt/": true,
		"": false, "salt.example.com": false, "wss://salt.example.com": false, "https://": false, "https://:443": false,
		"https://a:b@salt.example.com": false, "https://salt.example.com?a": false, "https://salt.example.com#a": false,
		"https://salt.example.com?": false, "https://salt.example.com/#": false, "https://" + strings.Repeat("a", 300): false,
	} {
		if err := tunnel.CheckURL(text); (err == nil) != good {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
