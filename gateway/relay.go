package gateway

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/pires/go-proxyproto"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

// Enrolments and renewals are limited for the gateway as a whole, never by
// address: a whole site may be behind one.
const (
	relayRate  = 200
	relayBurst = 2000
	relayBytes = 64 << 10
	// answerBytes holds the returns of a job, which the CA gives only to an operator.
	answerBytes = 128 << 20
	// maxRelays keeps unknown callers from using up the CA's connections, which an
	// admin needs to revoke.
	maxRelays = 128
)

// relay joins a shim, or a fleet's operator, to the CA. The TLS between them is not the gateway's to read.
func (g *gateway) relay(w http.ResponseWriter, r *http.Request) {
	allowed := g.relays.Allow()
	if !allowed {
		err := fault.New("it is tried again by itself", "more than %d enrolments and renewals a second", relayRate)
		g.tally.Note("relay refused", err)
		fail(w, http.StatusTooManyRequests, err)
		return
	}
	select {
	case g.relaying <- struct{}{}:
		defer func() { <-g.relaying }()
	case <-r.Context().Done(): // at the latest after pendingTime
		g.tally.Note("relay refused", fault.New("it is tried again by itself", "%d others held the way to the CA", maxRelays))
		return
	}
	ca, err := g.dialCA(r.Context(), g.addressOf(r))
	if err != nil {
		g.tally.Note("cannot reach the CA", err)
		fail(w, http.StatusServiceUnavailable, fault.CADown.New("start `ca`", "the gateway cannot reach the CA"))
		return
	}
	defer ca.Close()
	shim, socket := g.upgrade(w, r, wire.Relay)
	if shim == nil {
		return
	}
	defer socket.Close()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = io.CopyN(ca, shim, relayBytes) // both ends see a break for themselves
		ca.Close()
	}()
	_, _ = io.CopyN(shim, ca, answerBytes)
	// The shim closes first, so that no balancer cuts the answer short.
	defer time.AfterFunc(2*time.Second, func() { socket.Close() }).Stop()
	<-sent
}

// dialCA starts with a PROXY header, by which the CA knows a relayed caller.
func (g *gateway) dialCA(ctx context.Context, from netip.Addr) (net.Conn, error) {
	route := g.Identity.Route()
	err := fault.New("pass --ca-addr", "no address of the CA is known")
	for _, address := range route.Addresses {
		var conn net.Conn
		conn, err = route.Dial(ctx, address)
		if err != nil {
			continue
		}
		source := net.TCPAddrFromAddrPort(netip.AddrPortFrom(from, 0))
		_, err = proxyproto.HeaderProxyFromAddrs(2, source, source).WriteTo(conn)
		if err == nil {
			return conn, conn.SetDeadline(time.Now().Add(pendingTime))
		}
		conn.Close()
	}
	return nil, err
}
