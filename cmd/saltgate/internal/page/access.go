package page

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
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

// Check refuses to show the page to strangers, or its password to the network.
func (a Access) Check() error {
	switch open := a.Listen != "" && !isLoopback(a.Listen); {
	case a.Password != "" && len(a.Password) < minPassword:
		return fault.New("make one with `openssl rand -hex 16`", "the page's password has fewer than %d characters", minPassword)
	case open && a.Password == "":
		return fault.New("pass --page-password-file, or listen on 127.0.0.1", "the page would be open to anybody who reaches %s", a.Listen)
	case open && a.Cert == "" && !a.PlainHTTP:
		return fault.New("pass --page-cert; or --page-plain-http, if a proxy adds TLS", "the page's password would cross the network in clear")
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

// Guard lets through those who have the login or, if there is none, this host's browsers.
func (a Access) Guard(next http.Handler, log *slog.Logger) http.Handler {
	digest := func(user, password string) []byte { return new(sha256.Sum256([]byte(user + ":" + password)))[:] }
	login, guesses, problems := digest(a.User, a.Password), rate.NewLimiter(2, 20), tally.New(log)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch user, password, tried := r.BasicAuth(); {
		case a.Password == "" && !isLoopback(r.Host): // any site can point its own name at loopback
			http.Error(w, "with no login, this page answers only as localhost or 127.0.0.1", http.StatusMisdirectedRequest)
		case a.Password == "":
			next.ServeHTTP(w, r)
		case tried && guesses.Tokens() < 1: // a right guess must not show either
			http.Error(w, "too many logins have failed; try again in a moment", http.StatusTooManyRequests)
		case subtle.ConstantTimeCompare(digest(user, password), login) == 1:
			next.ServeHTTP(w, r)
		default:
			if tried {
				guesses.Reserve()
				problems.Note("login to the page refused", errors.New("the name or the password is wrong"), "from", r.RemoteAddr)
			}
			w.Header().Set("WWW-Authenticate", `Basic realm="Saltgate", charset="UTF-8"`)
			http.Error(w, "log in as the page's user", http.StatusUnauthorized)
		}
	})
}
