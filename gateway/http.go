package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/pires/go-proxyproto"
	"golang.org/x/net/http/httpguts"

	"github.com/saltgate/saltgate/gateway/internal/wspoll"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

var errListener = errors.New("the listener has failed")

type socketKey struct{}

// withSocket lets a handler find the connection that was accepted.
func withSocket(ctx context.Context, conn net.Conn) context.Context {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	if behind, ok := conn.(*proxyproto.Conn); ok {
		conn = behind.Raw()
	}
	return context.WithValue(ctx, socketKey{}, conn)
}

// serveHTTP calls failed if the listener ends before the gateway does.
func (g *gateway) serveHTTP(listener net.Listener, failed func(error)) {
	web := &http.Server{
		Handler: http.HandlerFunc(g.route), ReadHeaderTimeout: pendingTime, MaxHeaderBytes: 16 << 10,
		ErrorLog:    slog.NewLogLogger(g.Log.Handler(), slog.LevelDebug),
		ConnContext: withSocket,
	}
	// A balancer must not send an upgrade down a connection whose time is nearly up.
	web.SetKeepAlivesEnabled(false)
	listener = &limitedListener{
		Listener: listener,
		limit:    maxPending,
		plain:    g.PlainHTTP,
		refuse:   func(err error) { g.tally.Note("connection turned away", err) },
	}
	if g.ProxyProtocol {
		listener = proxied{listener, g.trusts}
	}
	if !g.PlainHTTP {
		outer := g.tls.Clone()
		outer.MinVersion = tls.VersionTLS12 // for balancers that encrypt again; identity always needs 1.3
		listener = tls.NewListener(listener, outer)
	}
	g.workers.Add(1) // for closing the server
	g.workers.Go(func() {
		if err := web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			failed(fault.New("start the gateway again", "%w: %w", errListener, err))
		}
	})
	context.AfterFunc(g.life, func() {
		defer g.workers.Done()
		web.Close()
	})
}

// route goes by the end of the path, so a balancer need not strip its prefix.
func (g *gateway) route(w http.ResponseWriter, r *http.Request) {
	switch is := func(end string) bool { return strings.HasSuffix(r.URL.Path, end) }; {
	case is(wire.ConnectPath):
		g.connect(w, r)
	case is(wire.RelayPath):
		g.relay(w, r)
	case is(wire.ShimPath + path.Base(r.URL.Path)):
		g.downloads.serve(g.life, w, r)
	case is("/healthz"):
		fmt.Fprintln(w, "alive")
	case is("/readyz"), r.URL.Path == "/" && r.Header.Get("Upgrade") == "": // which some balancers probe, unless told otherwise
		if err := g.whyNotReady(); err != nil {
			fail(w, http.StatusServiceUnavailable, err)
			return
		}
		fmt.Fprintln(w, "ready")
	default:
		fail(w, http.StatusNotFound, fault.New("make the balancer keep the end of the path", "this Saltgate gateway has no such path"))
	}
}

func fail(w http.ResponseWriter, status int, err error) {
	if cause := fault.CauseOf(err); cause != "" {
		w.Header().Set(wire.CauseHeader, string(cause))
	}
	text := err.Error()
	if hint := fault.Hint(err); hint != "" {
		text += ": " + hint
	}
	http.Error(w, text, status)
}

// upgrade accepts a WebSocket with the subprotocol, or answers why not.
func (g *gateway) upgrade(w http.ResponseWriter, r *http.Request, protocol string) (_ webSocket, isAccepted bool) {
	const hint = "make the balancer pass WebSocket upgrades"
	offered := strings.FieldsFunc(
		strings.Join(r.Header.Values("Sec-WebSocket-Protocol"), ","),
		func(c rune) bool { return c == ',' || c == ' ' },
	)
	var err error
	switch {
	case r.Header.Get("Upgrade") == "",
		!httpguts.HeaderValuesContainsToken(r.Header.Values("Connection"), "upgrade"),
		r.Header.Get("Sec-WebSocket-Key") == "",
		!r.ProtoAtLeast(1, 1):
		err = fault.UpgradeStripped.New(hint, "the request is no WebSocket upgrade")
		fail(w, http.StatusUpgradeRequired, err)
	case !slices.Contains(offered, protocol):
		err = fault.UpgradeStripped.New("make the balancer pass Sec-WebSocket-Protocol", "the subprotocol %s was not offered", protocol)
		fail(w, http.StatusBadRequest, err)
	default:
		var stream *wspoll.Stream
		stream, err = wspoll.Accept(w, r, protocol)
		if err == nil {
			socket, _ := r.Context().Value(socketKey{}).(*pendingConn)
			return webSocket{stream, socket}, true
		}
	}
	g.tally.Note("upgrade refused", fault.WithHint(err, hint), "from", g.addressOf(r))
	return webSocket{}, false
}
