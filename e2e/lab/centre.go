package lab

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/shared/admin"
)

// StartCA creates the CA unless that has been done, and runs it with its NATS.
func (l *Lab) StartCA(flags ...string) {
	l.Helper()
	if l.TryAdmin("ca", "fingerprint").Status != 0 {
		l.Admin("ca", "init", "--url", l.URL)
	}
	l.Centre = l.Daemon("ca", slices.Concat(l.admin("ca", "serve", "--ca-listen", l.CAAddr, "--nats-listen", l.NATSAddr), flags)...).Start()
	l.Centre.Says("ca is serving")
}

func (l *Lab) admin(args ...string) []string {
	return slices.Concat([]string{l.Saltgate}, args, []string{"--dir", l.CADir})
}

// Admin runs saltgate as the CA's admin.
func (l *Lab) Admin(args ...string) string {
	l.Helper()
	return l.Run(l.admin(args...)...)
}

// TryAdmin is Admin for a command that may fail.
func (l *Lab) TryAdmin(args ...string) Result { return l.Try(l.admin(args...)...) }

// Token makes a token.
func (l *Lab) Token(flags ...string) string {
	l.Helper()
	return l.Admin(append([]string{"ca", "token"}, flags...)...)
}

// Status is `saltgate status`, or empty if that fails.
func (l *Lab) Status() admin.Status {
	if r := l.TryAdmin("status", "--json"); r.Status == 0 {
		return Decode[admin.Status](l, r.Out)
	}
	return admin.Status{}
}

// Gateway is a running gateway.
type Gateway struct {
	*Process
	ID, Dir, Addr string
	Plain         bool
}

// AddGateway enrols a gateway by token, and waits until it is ready.
func (l *Lab) AddGateway(flags ...string) *Gateway {
	l.Helper()
	g := &Gateway{ID: fmt.Sprint("gw", len(l.Gateways)+1), Addr: l.Addr(), Plain: slices.Contains(flags, "--plain-http")}
	g.Dir = l.Path(g.ID)
	args := []string{l.Saltgate, "gateway", "--dir", g.Dir, "--token", l.Token("--role", "gateway", "--id", g.ID), "--listen", g.Addr}
	g.Process = l.Daemon(g.ID, append(args, flags...)...).Start()
	l.Gateways = append(l.Gateways, g)
	g.AwaitReady()
	return g
}

// URL reaches this gateway with no balancer.
func (g *Gateway) URL() string {
	if g.Plain {
		return "http://" + g.Addr
	}
	return "https://" + g.Addr
}

// AwaitReady waits until /readyz says so.
func (g *Gateway) AwaitReady() {
	g.lab.Helper()
	g.lab.AwaitStatus(g.URL()+"/readyz", http.StatusOK)
}

// AwaitStatus waits until a GET of url has that status.
func (l *Lab) AwaitStatus(url string, want int) {
	l.Helper()
	l.Until(fmt.Sprint(url, " answers ", want), func() error {
		status := Get(url)
		return Unless(status == want, "it answers %d", status)
	})
}

// Fetch returns the body of a GET, once the server is available.
func (l *Lab) Fetch(url string) (body string) {
	l.Helper()
	l.Until(url+" answers", func() error {
		resp, err := (&http.Client{Timeout: Patience}).Get(url) //nolint:noctx // the client has a time limit
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		text, err := io.ReadAll(resp.Body)
		body = string(text)
		return Unless(err == nil && resp.StatusCode != http.StatusServiceUnavailable, "%s: %v", resp.Status, err)
	})
	return body
}

// Get returns the status of a GET, or 0.
func Get(url string) int {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0
	}
	transport := &http.Transport{
		DisableKeepAlives: true,
		TLSClientConfig:   &tls.Config{InsecureSkipVerify: true}, //nolint:gosec // as a balancer's check does
	}
	if password, ok := req.URL.User.Password(); ok {
		req.SetBasicAuth(req.URL.User.Username(), password)
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return 0
	}
	defer resp.Body.Close()
	return resp.StatusCode
}

// Settle waits until every running master's bridge is ready, and every running
// minion is connected and knows of them all.
func (l *Lab) Settle() {
	l.Helper()
	for _, m := range l.Masters {
		if m.Bridge.Running() && m.Daemon.Running() {
			m.AwaitBridge("ready", func(b admin.Bridge) bool { return b.Ready && b.Warm })
		}
	}
	for _, minion := range l.Minions {
		if !minion.Shim.Running() || !minion.Daemon.Running() {
			continue
		}
		l.Until(strings.ToValidUTF8(minion.ID, "?")+" is connected", func() error {
			s := minion.Status()
			unseen := slices.ContainsFunc(l.Masters, func(m *Master) bool {
				return m.Fleet == minion.Fleet && m.Bridge.Running() && m.Daemon.Running() && !slices.Contains(s.Bridges, m.ID)
			})
			return Unless(s.Connected && s.MinionConnected && !unseen, "%+v", s)
		})
	}
}

// Populate adds two gateways behind a proxy that ends TLS, masters, and a minion
// for each id, and waits until all are connected.
func (l *Lab) Populate(masters int, ids ...string) {
	l.Helper()
	l.Proxy(l.URL, l.AddGateway("--plain-http"), l.AddGateway("--plain-http"))
	for range masters {
		l.AddMaster()
	}
	l.AddMinions(ids...)
	l.Settle()
}
