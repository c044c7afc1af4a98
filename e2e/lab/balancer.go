package lab

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
)

// balancerPEM is a certificate and key that have nothing to do with Saltgate.
func (l *Lab) balancerPEM() []byte {
	key, err := identity.NewKey()
	l.Check(err)
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour), DNSNames: []string{"balancer.test"}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	l.Check(err)
	text, err := identity.KeyPEM(key)
	l.Check(err)
	return append(identity.ChainPEM(&x509.Certificate{Raw: der}), text...)
}

// Proxy ends TLS at url and deals requests out to plain gateways in turn. It
// checks nobody's health, so a shim must get past a dead gateway by itself.
func (l *Lab) Proxy(url string, gateways ...*Gateway) {
	l.Helper()
	pem := l.balancerPEM()
	cert, err := tls.X509KeyPair(pem, pem)
	l.Check(err)
	listener, err := tls.Listen(
		"tcp",
		strings.TrimPrefix(url, "https://"),
		&tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS12},
	)
	l.Check(err)
	var turn atomic.Uint64
	quiet := log.New(io.Discard, "", 0)
	server := &http.Server{ReadHeaderTimeout: Patience, ErrorLog: quiet, Handler: &httputil.ReverseProxy{
		ErrorLog: quiet, Transport: &http.Transport{DisableKeepAlives: true},
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetXForwarded()
			r.Out.URL.Scheme, r.Out.URL.Host = "http", gateways[turn.Add(1)%uint64(len(gateways))].Addr
		},
	}}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	l.Cleanup(func() {
		server.Close()
		serving.Wait()
	})
}

// HAProxy is a running HAProxy.
type HAProxy struct{ *Process }

// StartHAProxy balances url over gateways, round-robin with no stickiness. It
// ends TLS if they are plain, and passes TCP through otherwise.
func (l *Lab) StartHAProxy(url string, gateways ...*Gateway) HAProxy {
	l.Helper()
	addr := strings.TrimPrefix(url, "https://")
	_, port, _ := net.SplitHostPort(addr)
	mode, bind, check := "tcp", addr, "check-ssl verify none"
	if gateways[0].Plain {
		l.Write(l.Path("haproxy.pem"), string(l.balancerPEM()))
		mode, bind, check = "http", addr+" ssl crt "+l.Path("haproxy.pem"), ""
	}
	config := fmt.Sprintf(`global
  maxconn 2000
  hard-stop-after 3s
listen saltgate
  mode %s
  bind %s
  balance roundrobin
  timeout connect 2s
  timeout client 30s
  timeout server 30s
  option redispatch
  option httpchk GET /readyz
  default-server check inter 1s fall 1 rise 1 %s
`, mode, bind, check)
	for _, g := range gateways {
		config += fmt.Sprintf("  server %s %s\n", g.ID, g.Addr)
	}
	path := l.Path("haproxy-" + port + ".cfg")
	l.Write(path, config)
	h := HAProxy{l.Daemon("haproxy", "haproxy", "-W", "-db", "-f", path).Start()}
	l.AwaitStatus(url+"/readyz", http.StatusOK)
	return h
}

// Reload starts a new worker. The old one cuts its connections soon after.
func (h HAProxy) Reload() {
	if h.Running() {
		_ = syscall.Kill(h.PID(), syscall.SIGUSR2)
	}
}
