package tunnel

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/base/doctor"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

// secure runs the outer TLS. It shows the client certificate to a gateway and
// to nobody else.
func (a *attempt) secure(ctx context.Context, conn net.Conn) (net.Conn, error) {
	mine, whose := &tls.Certificate{}, "a balancer or proxy"
	outer := tls.Client(conn, &tls.Config{
		ServerName: a.url.Hostname(), MinVersion: tls.VersionTLS12,
		InsecureSkipVerify: true, //nolint:gosec // see Dialer.balancerRoots
		VerifyConnection: func(state tls.ConnectionState) error {
			a.chain = state.PeerCertificates
			if a.cred == nil || state.Version < tls.VersionTLS13 {
				return a.vouch()
			}
			switch _, err := a.cred.VerifyPeer(a.chain, identity.Gateway); {
			case err == nil:
				mine, whose = a.cred.TLS(), "a gateway"
				return nil
			case errors.Is(err, identity.ErrClock):
				return fault.Clock.Wrap(err)
			}
			return a.vouch()
		},
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return mine, nil },
	})
	err := outer.HandshakeContext(ctx)
	if header, ok := errors.AsType[tls.RecordHeaderError](err); ok && strings.HasPrefix(string(header.RecordHeader[:]), "HTTP/") {
		return nil, fault.TLS.New("use the balancer's https URL, or start the gateway without --plain-http", "%s speaks plain HTTP", a.peer())
	}
	if err != nil {
		return nil, fault.TLS.Wrap(
			fault.WithHint(a.broken(ctx, "the TLS handshake", err), "check the URL's port, and that the balancer offers TLS 1.2 or later"),
		)
	}
	if a.cred == nil {
		whose = "the server"
	}
	a.pass(
		doctor.TLS,
		"%s ends %s, with a certificate from %.80q",
		whose, tls.VersionName(outer.ConnectionState().Version), a.chain[0].Issuer.String(),
	)
	return outer, nil
}

// vouch checks the certificate of whatever ends TLS, if a person asked for that.
func (a *attempt) vouch() (err error) {
	var at time.Time // now
	if a.Self != nil {
		if _, err := a.Self().VerifyPeer(a.chain, identity.Gateway); err == nil {
			return nil
		}
		at = slices.MaxFunc([]time.Time{a.Self().Chain[0].NotBefore, a.chain[0].NotBefore}, time.Time.Compare) // as in VerifyPeer
	}
	between := x509.NewCertPool()
	for _, cert := range a.chain[1:] {
		between.AddCert(cert)
	}
	for _, roots := range a.balancerRoots {
		_, err = a.chain[0].Verify(x509.VerifyOptions{DNSName: a.url.Hostname(), Roots: roots, Intermediates: between, CurrentTime: at})
		if err == nil {
			return nil
		}
	}
	if err != nil {
		err = fault.TLS.New("check the balancer's certificate against --balancer-ca; if a proxy inspects TLS, pass its root as --proxy-ca",
			"the certificate of %s, from %.80q: %w", a.peer(), a.chain[0].Issuer.String(), err)
	}
	return err
}

// nest runs TLS inside the WebSocket.
func (a *attempt) nest(ctx context.Context, config *tls.Config) error {
	inner := tls.Client(a.stream, config)
	err := inner.HandshakeContext(ctx)
	a.carrier, a.chain = inner, inner.ConnectionState().PeerCertificates
	if err != nil {
		err = a.broken(ctx, "the TLS handshake inside the WebSocket", err)
	}
	return err
}

func (a *attempt) authenticate(ctx context.Context, cred *identity.Credential) (err error) {
	if a.ws.Subprotocol() == wire.Nested {
		err = a.nest(ctx, identity.Source(func() *identity.Credential { return cred }).ClientTLS(identity.Gateway))
	}
	if err == nil {
		a.gateway, err = cred.VerifyPeer(a.chain, identity.Gateway)
	}
	if errors.Is(err, identity.ErrClock) {
		err = fault.Clock.Wrap(err)
	}
	return fault.Foreign.Wrap(fault.WithHint(err, "check that the URL leads to this installation's gateways"))
}

func (a *attempt) peer() string {
	if a.proxy != nil {
		return hostPort(a.url) + " behind the proxy"
	}
	return a.address.String()
}

// broken explains a connection that fell silent or ended during what. It leaves
// any other error as it is.
func (a *attempt) broken(ctx context.Context, what string, err error) error {
	switch {
	case fault.CauseOf(err) != "":
	case ctx.Err() != nil:
		return fault.Stalled.New("look for a firewall that inspects traffic, a balancer whose gateways hang, or a path that drops large packets",
			"%s took the connection, and fell silent during %s", a.peer(), what)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, errReset), errors.Is(err, errBroken):
		return fault.NoGateway.New(
			"check /readyz on the gateways, and that they have --proxy-protocol if the balancer sends it; "+
				"a firewall that filters by name does the same",
			"%s took the connection, and closed it during %s",
			a.peer(), what,
		)
	}
	return err
}
