package tunnel

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/proxy"

	"github.com/saltgate/saltgate/internal/base/doctor"
	"github.com/saltgate/saltgate/internal/base/fault"
)

const (
	maxHeaders = 64 << 10
	proxyHint  = "check --proxy, or HTTPS_PROXY, and that the proxy runs; `--proxy none` uses no proxy"
	loginHint  = "put the right user:password@ in the proxy's URL; only Basic and SOCKS5 passwords are supported"
)

// orProxy blames the proxy for a failure to reach the first hop, if it is one.
func (a *attempt) orProxy(err error) error {
	if a.proxy == nil || fault.CauseOf(err) == fault.Source {
		return err
	}
	return fault.ProxyUnreachable.New(proxyHint, "the proxy %s: %s", a.proxy.Host, err.Error())
}

func (a *attempt) throughProxy(ctx context.Context, conn net.Conn) (_ net.Conn, err error) {
	a.passed = a.passed[:len(a.passed)-1] // that was only the proxy's port
	if a.proxy.Scheme == "https" {
		secure := tls.Client(conn, &tls.Config{ServerName: a.proxy.Hostname(), RootCAs: a.proxyRoots, MinVersion: tls.VersionTLS12})
		if err := secure.HandshakeContext(ctx); err != nil {
			return nil, fault.ProxyUnreachable.New(
				"pass the proxy's root as --proxy-ca, or write http:// if it has no TLS",
				"TLS to the proxy %s: %w",
				a.proxy.Host,
				err,
			)
		}
		conn = secure
	}
	if strings.HasPrefix(a.proxy.Scheme, "socks") {
		err = a.askSOCKS(conn)
	} else {
		err = a.askHTTP(conn)
	}
	switch {
	case err == nil:
		a.pass(doctor.Proxy, "%s://%s connects to %s", a.proxy.Scheme, a.proxy.Host, hostPort(a.url))
	case ctx.Err() != nil:
		err = fault.ProxyRefused.New("check that the proxy can reach the gateways, and that its URL has the right scheme",
			"the proxy %s did not connect to %s in time", a.proxy.Host, hostPort(a.url))
	}
	return conn, err
}

func (a *attempt) askHTTP(conn net.Conn) error {
	target := hostPort(a.url)
	req := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{}}
	if user := a.proxy.User; user != nil {
		password, _ := user.Password()
		req.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	var resp *http.Response
	err := req.Write(conn)
	if err == nil { // the reader holds nothing back, as the far end speaks only when spoken to
		resp, err = http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxHeaders)), req) //nolint:bodyclose // the body is the tunnel
	}
	switch {
	case err != nil:
		return fault.ProxyUnreachable.New(proxyHint, "%s does not answer as an HTTP proxy: %.200s", a.proxy.Host, bare(err).Error())
	case resp.StatusCode == http.StatusProxyAuthRequired:
		return fault.ProxyAuth.New(
			loginHint,
			"the proxy %s answered 407, and asks for %.80q",
			a.proxy.Host, resp.Header.Values("Proxy-Authenticate"),
		)
	case resp.StatusCode == http.StatusUnauthorized: // tinyproxy's answer to a wrong password
		return fault.ProxyAuth.New(loginHint, "the proxy %s answered 401, and does not take that user and password", a.proxy.Host)
	case resp.StatusCode/100 != 2:
		return a.refusedByProxy(resp.Status)
	}
	return nil
}

func (a *attempt) refusedByProxy(answer string) error {
	return fault.ProxyRefused.New("allow that host and port at the proxy, and check that it can reach them",
		"the proxy %s will not connect to %s: %.100q", a.proxy.Host, hostPort(a.url), answer)
}

// opened hands a library the connection that there is.
type opened struct{ conn net.Conn }

func (o opened) Dial(string, string) (net.Conn, error) { return o.conn, nil }

func (a *attempt) askSOCKS(conn net.Conn) error {
	socks, err := proxy.FromURL(a.proxy, opened{conn})
	if err == nil {
		_, err = socks.Dial("tcp", hostPort(a.url))
	}
	if err == nil {
		return nil
	}
	// The library's errors differ only in their words.
	switch text := bare(err).Error(); {
	case strings.Contains(text, "authentication"), strings.Contains(text, "username/password"):
		return fault.ProxyAuth.New(loginHint, "the proxy %s: %s", a.proxy.Host, text)
	case strings.HasPrefix(text, "unknown error "):
		return a.refusedByProxy(strings.TrimPrefix(text, "unknown error "))
	default:
		return fault.ProxyUnreachable.New(proxyHint, "%s does not answer as a SOCKS5 proxy: %s", a.proxy.Host, text)
	}
}
