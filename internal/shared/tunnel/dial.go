// Package tunnel gets from a minion's host to a gateway through whatever lies
// between. Enrolment, renewal, the connection and the doctors all dial here,
// one step at a time, so that each failure has a cause.
package tunnel

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/saltgate/saltgate/internal/base/address"
	"github.com/saltgate/saltgate/internal/base/doctor"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

// Timeout bounds a dial, with all its handshakes.
const Timeout = 15 * time.Second

// ErrNotGateway marks an answer from something that is not a gateway, which
// trying again will not mend.
var ErrNotGateway = errors.New("no Saltgate gateway answers there")

// CheckURL reports why text cannot be the URL of gateways.
func CheckURL(text string) error {
	u, ok := address.ParseURL(text, "https", "http")
	if !ok || u.User != nil || strings.ContainsAny(text, "?#") || len(text) > 300 {
		const hint = "write it like https://salt.example.com or https://salt.example.com:8443, with a port from 1 to 65535"
		return fault.New(hint, "%s is not a gateway URL", address.Quote(text))
	}
	return nil
}

// Dialer opens WebSockets. It keeps nothing, so each dial looks the name up anew.
// The zero Dialer is that of empty Options.
type Dialer struct {
	// Trace, if set, is told the steps that a dial has passed, before it returns.
	Trace func(step doctor.Step, evidence string)
	// Self, if set, lets a Relay take one of its gateways in place of a balancer, and spares all dials the host's clock.
	Self identity.Source
	// Resolver is the system's if nil.
	Resolver *net.Resolver

	options    Options
	proxyRoots *x509.CertPool
	// One of these, if there are any, must vouch for whatever ends TLS. With none
	// anything will do: the TLS inside is what authenticates and protects.
	balancerRoots []*x509.CertPool
	segment       int // the largest that TCP may use; 0 leaves it to the system
}

// Link is an authenticated connection to a gateway.
type Link struct {
	*wire.Conn
	Gateway identity.Name
	Nested  bool
}

// Connect dials the gateways at base as the holder of cred.
func (d Dialer) Connect(ctx context.Context, base string, cred *identity.Credential) (*Link, error) {
	a, err := d.dial(
		ctx,
		base,
		purpose{wire.ConnectPath, []string{wire.Direct, wire.Nested}, cred, func(ctx context.Context, a *attempt) error {
			return a.authenticate(ctx, cred)
		}},
	)
	if err != nil {
		return nil, err
	}
	return &Link{wire.NewConn(a.carrier, a.stream), a.gateway, a.ws.Subprotocol() == wire.Nested}, nil
}

// Greet sends hello, and returns the welcome. On an error it closes the link.
func (l *Link) Greet(ctx context.Context, hello wire.Hello) (*wire.Welcome, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		l.CloseFor(fault.Stalled.New("see the gateway's log", "gateway %q did not answer a hello", l.Gateway.ID))
	})()
	_ = l.Send(wire.Frame{Hello: &hello}) // Read says the same, or has the gateway's reason
	f, err := l.Read()
	switch {
	case err != nil:
	case f.Close != nil:
		err = f.Close.Err()
	case f.Welcome == nil || f.Welcome.Version != wire.Version:
		err = errors.New("the gateway sent no welcome that this release understands")
	default:
		return f.Welcome, nil
	}
	l.Close()
	return nil, fault.NoGateway.Wrap(fault.WithHint(err, "see the gateway's log"))
}

// Relay opens a connection to the CA through the gateways at base. Nothing on
// the way is authenticated; the caller runs TLS over it.
func (d Dialer) Relay(ctx context.Context, base string) (net.Conn, error) {
	a, err := d.dial(ctx, base, purpose{path: wire.RelayPath, protocols: []string{wire.Relay}})
	if err != nil {
		return nil, err
	}
	return a.stream, nil
}

// Knock tries the whole way to a gateway with no identity, and trusts nothing.
func (d Dialer) Knock(ctx context.Context, base string) error {
	a, err := d.dial(
		ctx,
		base,
		purpose{path: wire.ConnectPath, protocols: []string{wire.Nested}, finish: func(ctx context.Context, a *attempt) error {
			return a.nest(ctx, &tls.Config{MinVersion: tls.VersionTLS13, InsecureSkipVerify: true}) //nolint:gosec // nothing is sent or read
		}},
	)
	if err == nil {
		a.stream.Close()
	}
	return err
}

// purpose is what a dial is for.
type purpose struct {
	path      string
	protocols []string
	cred      *identity.Credential // is shown to a gateway that ends TLS
	finish    func(context.Context, *attempt) error
}

// attempt is a dial of one address.
type attempt struct {
	Dialer
	purpose
	url, proxy *url.URL
	address    netip.AddrPort // of the proxy, if there is one
	passed     []doctor.Finding

	chain   []*x509.Certificate // of the innermost TLS
	tcp     net.Conn
	ws      *websocket.Conn
	stream  net.Conn
	carrier io.ReadWriter
	gateway identity.Name
}

func (a *attempt) pass(step doctor.Step, format string, args ...any) {
	a.passed = append(a.passed, doctor.Finding{Step: step, Evidence: fmt.Sprintf(format, args...)})
}

func (d Dialer) dial(ctx context.Context, base string, e purpose) (*attempt, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	u, err := url.Parse(strings.TrimRight(base, "/") + e.path)
	if err != nil {
		return nil, err
	}
	a, err := attempt{Dialer: d, purpose: e, url: u}.tryEach(ctx)
	for _, f := range a.passed {
		if d.Trace != nil {
			d.Trace(f.Step, f.Evidence)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("dial %s: %w", base, err)
	}
	return a, nil
}

// tryEach returns the attempt that got through, or else the one that got furthest.
func (a attempt) tryEach(ctx context.Context) (best *attempt, failure error) {
	addresses, err := a.lookUp(ctx)
	if err != nil {
		return &a, a.orProxy(err)
	}
	for i, address := range addresses {
		next := a
		next.address, next.passed = address, append([]doctor.Finding{}, a.passed...)
		err := next.try(ctx, len(addresses)-i)
		if err == nil {
			return &next, nil
		}
		if best == nil || len(next.passed) > len(best.passed) {
			best, failure = &next, err
		}
		if ctx.Err() != nil {
			break
		}
	}
	return best, failure
}

// share ends early enough to leave time for the other addresses.
func share(ctx context.Context, parts int) (context.Context, context.CancelFunc) {
	const least = 2 * time.Second // lets TCP repeat a lost SYN
	deadline, _ := ctx.Deadline()
	return context.WithTimeout(ctx, max(time.Until(deadline)/time.Duration(parts), least))
}

// astray reports whether the source is an interface that cannot lead to a loopback
// address. Linux would send the packets out of it all the same.
func (a *attempt) astray() bool {
	if a.options.Source == "" || !a.address.Addr().IsLoopback() {
		return false
	}
	link, err := net.InterfaceByName(a.options.Source)
	return err == nil && link.Flags&net.FlagLoopback == 0
}

func (a *attempt) try(ctx context.Context, left int) error {
	if a.astray() {
		return fault.Source.New(sourceHint, "%s is on this host, and cannot be reached from %s", a.address.Addr(), a.options.Source)
	}
	connecting, cancel := share(ctx, left)
	defer cancel()
	conn, err := a.connect(connecting)
	if err != nil {
		return a.orProxy(err)
	}
	a.tcp = conn
	ctx, cancel = share(ctx, min(left, 2))
	defer cancel()
	keep := context.AfterFunc(ctx, func() { conn.Close() })
	err = a.shakeHands(ctx, conn)
	if !keep() && err == nil {
		err = a.broken(ctx, "the handshakes", ctx.Err())
	}
	if err != nil {
		conn.Close()
		if a.stream != nil {
			a.stream.Close()
		}
	}
	return err
}

func (a *attempt) shakeHands(ctx context.Context, conn net.Conn) (err error) {
	if a.proxy != nil {
		conn, err = a.throughProxy(ctx, conn)
		if err != nil {
			return err
		}
	}
	if a.url.Scheme == "https" {
		conn, err = a.secure(ctx, conn)
		if err != nil {
			return err
		}
	}
	if err := a.upgrade(ctx, conn); err != nil || a.finish == nil {
		return err
	}
	return a.finish(ctx, a)
}
