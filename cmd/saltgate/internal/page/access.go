package page

import (
	"cmp"
	"crypto/tls"
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/textfile"
)

const minPassword = 12

// Access says where the page is served, and to whom.
type Access struct {
	Listen         string // "" for nowhere
	User, Password string
	Cert, Key      string
	PlainHTTP      bool
}

// isLoopback takes a host, with a port or without.
func isLoopback(address string) bool {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	}
	ip, _ := netip.ParseAddr(host)
	return ip.IsLoopback() || host == "localhost"
}

// Check refuses a weak password, and to show a login to the network.
func (a Access) Check() error {
	switch open := a.Listen != "" && !isLoopback(a.Listen); {
	case a.Password != "" && len(a.Password) < minPassword:
		return fault.New("make one with `openssl rand -hex 16`", "the page's password has fewer than %d characters", minPassword)
	case open && a.Cert == "" && !a.PlainHTTP:
		return fault.New("pass --page-cert; or --page-plain-http, if a proxy adds TLS", "a login to the page would cross the network in clear")
	}
	_, err := a.TLS(slog.Default())
	return err
}

// URL is where a browser on this host finds the page.
func (a Access) URL() string {
	host, port, _ := net.SplitHostPort(a.Listen)
	if ip, _ := netip.ParseAddr(host); host == "" || ip.IsUnspecified() {
		host = "localhost"
	}
	if a.Cert != "" {
		return "https://" + net.JoinHostPort(host, port)
	}
	return "http://" + net.JoinHostPort(host, port)
}

func loadKeyPair(certFile, keyFile string) (tls.Certificate, error) {
	cert, err := textfile.Read(certFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := textfile.Read(keyFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(cert, key)
}

// TLS returns nil if there is no certificate. Its files are read again at most once a
// second, and while they are bad the last good ones serve.
func (a Access) TLS(log *slog.Logger) (*tls.Config, error) {
	if a.Cert == "" {
		return nil, nil
	}
	load := func() (*tls.Certificate, error) {
		cert, err := loadKeyPair(a.Cert, cmp.Or(a.Key, a.Cert))
		if err != nil {
			return nil, fault.New("check --page-cert and --page-key", "the page's certificate: %w", err)
		}
		return &cert, nil
	}
	current, err := load()
	var mu sync.Mutex
	reload, problems := rate.Sometimes{Interval: time.Second}, tally.New(log)
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		reload.Do(func() {
			if next, err := load(); err != nil {
				problems.Note("the old certificate stays", err)
			} else {
				current = next
			}
		})
		return current, nil
	}}, err
}
