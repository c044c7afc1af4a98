package gateway

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

// connect upgrades and returns, which frees the HTTP server's share of memory.
func (g *gateway) connect(w http.ResponseWriter, r *http.Request) {
	if err := g.whyNotReady(); err != nil {
		fail(w, http.StatusServiceUnavailable, err)
		return
	}
	chain, protocol := g.ownChain(r), wire.Direct
	if chain == nil {
		protocol = wire.Nested
	}
	ws, isAccepted := g.upgrade(w, r, protocol)
	if !isAccepted {
		return
	}
	address := g.addressOf(r).String()
	g.workers.Go(func() {
		s, err := g.admit(ws, chain, address)
		if err != nil {
			g.tally.Note("connection refused", err, "from", address)
		} else if s != nil {
			g.poller.Watch(s.socket, s)
		}
	})
}

// ownChain returns the client's certificates if they claim to be of this
// installation. Any others are a balancer's own.
func (g *gateway) ownChain(r *http.Request) []*x509.Certificate {
	if r.TLS == nil || r.TLS.Version < tls.VersionTLS13 || len(r.TLS.PeerCertificates) < 2 {
		return nil
	}
	if _, err := g.roster.Trust.Signer(r.TLS.PeerCertificates[1].Raw); err != nil {
		return nil
	}
	return r.TLS.PeerCertificates
}

// admit returns no session for an admin, once it has served that.
func (g *gateway) admit(ws webSocket, chain []*x509.Certificate, address string) (s *session, err error) {
	var stream net.Conn = ws.Stream
	if chain == nil {
		inner := tls.Server(stream, g.tls)
		if err := inner.Handshake(); err != nil { // pendingTime bounds it
			ws.Close()
			return nil, fault.New("the shim's log names the cause", "TLS inside the WebSocket: %w", err)
		}
		stream, chain = inner, inner.ConnectionState().PeerCertificates
	}
	defer clear(chain) // TLS would keep them parsed, which is a third of a session's memory
	conn := wire.NewConn(stream, ws)
	defer conn.Release()
	entry, hello, err := g.greet(conn, chain)
	member := entry.Value
	switch {
	case member.State == record.Suspended && fault.CauseOf(err) == fault.Suspended:
		g.recordRefusal(member.Name, address, err)
	case err != nil:
	case member.Name.Role == identity.Admin:
		err = g.serveIdleTest(conn, ws.socket, hello)
	case hello.Probe: // it stays pending, which bounds it in time and number
		return newSession(g, ws, stream, member, address, hello), nil
	default:
		s = newSession(g, ws, stream, member, address, hello)
		s.hasMandate = identity.MandateIn(chain[0]) != ""
		err = g.register(s, entry, hello.Cursor)
		if err == nil {
			ws.socket.admit()
			g.meters.connections.Add(1)
		}
	}
	if err != nil {
		conn.Refuse(err)
		g.tellOfRefusal(member, chain, err)
	}
	return s, err
}

// tellOfRefusal gives a minion's role only if the host has that minion's key. Its health then shows the reason.
func (g *gateway) tellOfRefusal(m record.Member, chain []*x509.Certificate, why error) {
	who := m.Name
	if fault.CauseOf(why) == "" { // the connection has only broken
		return
	}
	if m.State == "" || !m.Key.Equal(seal.PublicKeyOf(chain[0].PublicKey)) {
		who.Role = ""
	}
	g.refusals.Tell(who, why)
}

func (g *gateway) greet(conn *wire.Conn, chain []*x509.Certificate) (m roster.Entry, hello wire.Hello, err error) {
	name, err := g.roster.Trust.Verify(chain, identity.Minion, time.Now())
	stray := fault.WithHint(err, "enrol this host with `saltgate-shim join`")
	if name.Role == identity.Admin {
		_, err = g.roster.Trust.Verify(chain, identity.Admin, time.Now())
	}
	isOutOfDate := errors.Is(err, identity.ErrClock)
	if err != nil && !isOutOfDate {
		return m, hello, fault.Foreign.Wrap(stray)
	}
	m, unread := g.lookUp(name)
	if unread != nil {
		return m, hello, cmp.Or(g.roster.CheckFleet(name.Fleet), unread)
	}
	unadmitted := cmp.Or(m.Value.Admit(name, seal.PublicKeyOf(chain[0].PublicKey)), g.roster.CheckFleet(name.Fleet))
	switch {
	case fault.CauseOf(unadmitted) == fault.Suspended: // first, as it cannot renew until it is let back
		return m, hello, unadmitted
	case isOutOfDate && time.Now().After(chain[0].NotAfter):
		return m, hello, fault.Expired.Wrap(err)
	case isOutOfDate:
		return m, hello, fault.Clock.Wrap(err)
	case unadmitted != nil:
		return m, hello, unadmitted
	}
	first, err := conn.ReadFromShim()
	switch {
	case err != nil:
		return m, hello, err
	case first.Hello == nil || first.Hello.Version < 1:
		return m, hello, fault.New("check that the peer is saltgate-shim", "%w: the first is not a hello", wire.ErrMalformed)
	case name.Role == identity.Admin && !first.Hello.Probe:
		return m, hello, stray
	}
	return m, *first.Hello, nil
}

func (g *gateway) welcome() wire.Frame {
	return wire.Frame{Welcome: &wire.Welcome{Version: wire.Version, Time: time.Now(), Region: g.Region}}
}

func (g *gateway) register(s *session, entry roster.Entry, cursor []byte) error {
	if err := g.awaitJobs(s.fleet); err != nil {
		return err
	}
	fleet := s.name.Fleet
	err := s.fleet.add(s, cursor, g.quotasOf(fleet).Connections-g.peers.Connections(fleet, g.boot))
	if errors.Is(err, errNoRoom) {
		return g.meters.refuse(fleet, record.ConnectionsQuota)
	}
	if err != nil {
		return err
	}
	// A revocation or a drain since the greeting has not seen the session.
	err = errors.Join(g.roster.CheckCurrent(entry), g.roster.CheckFleet(fleet), g.whyNotReady())
	if err != nil {
		s.fleet.remove(s)
	}
	return err
}
