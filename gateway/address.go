package gateway

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/pires/go-proxyproto"
)

func (c Config) trusts(peer netip.Addr) bool {
	return slices.ContainsFunc(c.TrustedProxies, func(p netip.Prefix) bool { return p.Contains(peer) })
}

func addressIn(hostPort string) netip.Addr {
	peer, _ := netip.ParseAddrPort(hostPort)
	return peer.Addr().Unmap().WithZone("")
}

// proxied reads a PROXY header from the listed balancers, which may leave it out
// for a health check. From anybody else it is a malformed request.
type proxied struct {
	net.Listener
	trusts func(netip.Addr) bool
}

func (p proxied) Accept() (net.Conn, error) {
	conn, err := p.Listener.Accept()
	if err != nil || !p.trusts(addressIn(conn.RemoteAddr().String())) {
		return conn, err
	}
	return proxyproto.NewConn(conn, proxyproto.WithPolicy(proxyproto.USE)), nil
}

// addressOf returns the nearest address that is not a listed balancer's. One that
// sends PROXY protocol, or passes a shim's TLS through, has not written the headers.
func (g *gateway) addressOf(r *http.Request) netip.Addr {
	address := addressIn(r.RemoteAddr)
	if socket, ok := r.Context().Value(socketKey{}).(net.Conn); ok && !address.IsValid() { // PROXY protocol may name a Unix socket
		address = addressIn(socket.RemoteAddr().String())
	}
	if g.ProxyProtocol || g.ownChain(r) != nil {
		return address
	}
	for _, hop := range slices.Backward(strings.Split(strings.Join(r.Header.Values("X-Forwarded-For"), ","), ",")) {
		hop = strings.TrimSpace(hop)
		next, err := netip.ParseAddr(hop)
		if err != nil { // some balancers add the port
			next = addressIn(hop)
		}
		if !next.IsValid() || !g.trusts(address) {
			break
		}
		address = next.Unmap().WithZone("")
	}
	return address
}
