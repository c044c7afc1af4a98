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

const (
	relayBytes = 64 << 10
	// answerBytes holds the returns of a job, which the CA gives only to an operator.
	answerBytes = 128 << 20
)

// relay joins a shim, or a fleet's operator, to the CA. The TLS between them is not the gateway's to read.
func (g *gateway) relay(w http.ResponseWriter, r *http.Request) {
	leave, err := g.relays.enter(r.Context(), g.addressOf(r)) // the context ends after pendingTime at the latest
	if err != nil {
		g.tally.Note("relay refused", err)
		fail(w, http.StatusTooManyRequests, err)
		return
	}
	defer leave()
	ca, err := g.dialCA(r.Context(), g.addressOf(r))
	if err != nil {
		g.tally.Note("cannot reach the CA", err)
		fail(w, http.StatusServiceUnavailable, fault.CADown.New("start `ca`", "the gateway cannot reach the CA"))
		return
	}
	defer ca.Close()
	shim, isAccepted := g.upgrade(w, r, wire.Relay)
	if !isAccepted {
		return
	}
	defer shim.Close()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = io.CopyN(ca, shim, relayBytes) // both ends see a break for themselves
		ca.Close()
	}()
	_, _ = io.CopyN(shim, ca, answerBytes)
	// The shim closes first, so that no balancer cuts the answer short.
	defer time.AfterFunc(2*time.Second, func() { shim.Close() }).Stop()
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
