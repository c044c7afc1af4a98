// Package api is the CA's end of caapi. It authenticates each caller, and stores the audit record of each call.
//
// The CA registers its components' methods with Handle. They run concurrently, one goroutine for each call.
package api

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"reflect"
	"time"

	"github.com/pires/go-proxyproto"
	"golang.org/x/net/netutil"

	"github.com/saltgate/saltgate/ca/internal/audit"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/share"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	maxConnections = 4096
	readTimeout    = 15 * time.Second
)

// Server has no method until Handle gives it some.
type Server struct {
	mux   *http.ServeMux
	store *store.Store
	audit *audit.Log
	news  *bus.RefusalNews
	tally *tally.Tally

	methods []Method
	pace    share.Rates
}

// Method describes one that is served.
type Method struct {
	Path              string
	Rights            Rights
	Request, Response reflect.Type
}

// Methods returns all that are served.
func (s *Server) Methods() []Method { return s.methods }

// NewServer returns one that checks its callers against the roster in records.
func NewServer(records *store.Store, log *audit.Log, news *bus.RefusalNews, problems *tally.Tally) *Server {
	s := &Server{mux: http.NewServeMux(), store: records, audit: log, news: news, tally: problems}
	s.mux.HandleFunc("/", notFound)
	return s
}

type connKey struct{}

// Serve answers as self, until ctx ends or the listener fails.
func (s *Server) Serve(ctx context.Context, listener net.Listener, self identity.Source, log *slog.Logger) error {
	web := &http.Server{
		Handler: s.mux, ReadTimeout: readTimeout, WriteTimeout: caapi.Timeout, MaxHeaderBytes: 8 << 10,
		ErrorLog:    slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) },
	}
	web.SetKeepAlivesEnabled(false)
	// A gateway starts each connection that it relays with a PROXY header.
	marked := &proxyproto.Listener{
		Listener: netutil.LimitListener(listener, maxConnections), ReadHeaderTimeout: readTimeout,
		ConnPolicy: func(proxyproto.ConnPolicyOptions) (proxyproto.Policy, error) { return proxyproto.USE, nil },
	}
	served := make(chan error, 1)
	go func() { served <- web.Serve(tls.NewListener(marked, self.ServerTLS())) }()
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	if err := web.Shutdown(last); err != nil {
		web.Close()
	}
	if err := <-served; !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func callOf(r *http.Request) *Call {
	c := &Call{Chain: r.TLS.PeerCertificates, Audit: caapi.AuditRecord{From: r.RemoteAddr}}
	if secure, ok := r.Context().Value(connKey{}).(*tls.Conn); ok {
		if conn, ok := secure.NetConn().(*proxyproto.Conn); ok && conn.ProxyHeader() != nil {
			c.Relayed = true
			c.Audit.From += " through " + conn.Raw().RemoteAddr().String()
		}
	}
	return c
}
