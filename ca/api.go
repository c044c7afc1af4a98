package ca

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/pires/go-proxyproto"
	"golang.org/x/net/netutil"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

const (
	maxConnections = 4096
	maxOpenBody    = 32 << 10
	maxBody        = 4 << 20
	readTimeout    = 15 * time.Second
	anybody        = identity.Role("")
)

// refusal is an answer that trying again will not change.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func refuse(hint, format string, args ...any) error { return refused(fault.New(hint, format, args...)) }

func refused(err error) error {
	if err == nil {
		return nil
	}
	return refusal{err}
}

// postponed is an answer that may change with time, though nothing is wrong.
type postponed struct{ error }

func (p postponed) Unwrap() error { return p.error }

func postpone(hint, format string, args ...any) error {
	return postponed{fault.New(hint, format, args...)}
}

// call is one request: who made it, and the audit record that it will leave.
type call struct {
	chain   []*x509.Certificate
	relayed bool // by a gateway, and so from anywhere
	caller  identity.Name
	audit   caapi.AuditRecord
}

type connKey struct{}

func (s *server) serveAPI(ctx context.Context, listener net.Listener) error {
	mux := http.NewServeMux()
	handle(s, mux, caapi.Enrol, anybody, s.enrol)
	handle(s, mux, caapi.Renew, anybody, s.renew)
	handle(s, mux, caapi.NewChallenge, anybody, s.challenge)
	handle(s, mux, caapi.Join, anybody, s.join)
	handle(s, mux, caapi.Leave, anybody, s.leave)
	handle(s, mux, caapi.Settle, identity.Minion, s.settle)
	handle(s, mux, caapi.ProveKey, identity.Minion, s.proveKey)
	handle(s, mux, caapi.Reinstate, identity.Bridge, s.reinstate)
	handle(s, mux, caapi.SetProxies, identity.Bridge, s.setProxies)
	handle(s, mux, caapi.Requests, identity.Bridge, s.requests)
	handle(s, mux, caapi.AnswerRequest, identity.Bridge, s.answer)
	handle(s, mux, caapi.Events, identity.Bridge, s.events)
	handle(s, mux, caapi.DecideRequest, identity.Admin, s.answer)
	handle(s, mux, caapi.SetBox, identity.Bridge, s.setBox)
	handle(s, mux, caapi.Suspend, identity.Bridge, s.suspend)
	handle(s, mux, caapi.NewToken, identity.Admin, s.newToken)
	handle(s, mux, caapi.RevokeToken, identity.Admin, s.revokeToken)
	handle(s, mux, caapi.Issue, identity.Admin, s.issue)
	handle(s, mux, caapi.List, identity.Admin, s.list)
	handle(s, mux, caapi.Revoke, identity.Admin, s.revoke)
	handle(s, mux, caapi.Restore, identity.Admin, s.restore)
	handle(s, mux, caapi.Fleets, identity.Admin, s.fleets)
	handle(s, mux, caapi.SetFleet, identity.Admin, s.setFleet)
	handle(s, mux, caapi.Deletions, identity.Admin, s.deletions)
	handle(s, mux, caapi.Decide, identity.Admin, s.decide)
	handle(s, mux, caapi.ListExpiries, identity.Admin, s.expiries)
	handle(s, mux, caapi.FlushJournal, identity.Admin, s.flushJournal)
	handle(s, mux, caapi.Audit, identity.Admin, s.readAudit)
	web := &http.Server{
		Handler: mux, ReadTimeout: readTimeout, WriteTimeout: caapi.Timeout, MaxHeaderBytes: 8 << 10,
		ErrorLog:    slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) },
	}
	web.SetKeepAlivesEnabled(false)
	// A gateway starts each connection that it relays with a PROXY header.
	marked := &proxyproto.Listener{
		Listener: netutil.LimitListener(listener, maxConnections), ReadHeaderTimeout: readTimeout,
		ConnPolicy: func(proxyproto.ConnPolicyOptions) (proxyproto.Policy, error) { return proxyproto.USE, nil },
	}
	served := make(chan error, 1)
	go func() { served <- web.Serve(tls.NewListener(marked, identity.Source(s.self.Load).ServerTLS())) }()
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	if web.Shutdown(last) != nil {
		web.Close()
	}
	if err := <-served; !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func callOf(r *http.Request) *call {
	c := &call{chain: r.TLS.PeerCertificates, audit: caapi.AuditRecord{From: r.RemoteAddr}}
	if secure, ok := r.Context().Value(connKey{}).(*tls.Conn); ok {
		if conn, ok := secure.NetConn().(*proxyproto.Conn); ok && conn.ProxyHeader() != nil {
			c.relayed = true
			c.audit.From += " through " + conn.Raw().RemoteAddr().String()
		}
	}
	return c
}

// handle serves one method to one role. If serve names an action, or refuses,
// that is stored as one audit record before the caller hears of it.
func handle[Req, Resp any](s *server, mux *http.ServeMux, method caapi.Method[Req, Resp], role identity.Role, serve func(context.Context, *call, Req) (Resp, error)) {
	mux.HandleFunc("POST "+string(method), func(w http.ResponseWriter, r *http.Request) {
		// A caller who hangs up does not leave a change half made.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), caapi.Timeout)
		defer cancel()
		c, limit := callOf(r), int64(maxOpenBody)
		var req Req
		var resp Resp
		var err error
		if role != anybody {
			err = s.authenticate(ctx, c, role)
		}
		if role != anybody && role != identity.Minion {
			limit = maxBody
		}
		if err == nil && json.NewDecoder(http.MaxBytesReader(w, r.Body, limit)).Decode(&req) != nil {
			err = refuse("check that the caller is Saltgate", "the request is not JSON of at most %d bytes", limit)
		}
		if err == nil && role != anybody { // a caller may hold the body back until it has been revoked
			err = s.authenticate(ctx, c, role)
		}
		if err == nil {
			resp, err = serve(ctx, c, req)
		}
		status := http.StatusServiceUnavailable
		if _, ok := errors.AsType[refusal](err); ok {
			status, c.audit.Action, c.audit.Detail = http.StatusForbidden, "refuse", string(method)+": "+err.Error()
			s.tally.Note("request refused", err, "method", string(method), "from", c.audit.From)
			s.note(ctx, "cannot store an audit record", s.audit(ctx, c.audit))
		} else if err == nil && c.audit.Action != "" {
			err = s.audit(ctx, c.audit)
		}
		w.Header().Set("Content-Type", "application/json")
		if err == nil {
			_ = json.NewEncoder(w).Encode(resp) // the caller has gone, and will ask again
			return
		}
		_, waiting := errors.AsType[postponed](err)
		if status != http.StatusForbidden && !waiting {
			s.tally.Note("request failed", err, "method", string(method))
			if c.relayed {
				err = fault.New("try again; if this lasts, read the log of `ca`", "it has a fault of its own")
			}
		}
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(caapi.Problem{Error: err.Error(), Hint: fault.Hint(err), Waiting: waiting})
	})
}

var errRelayed = refuse("services reach the CA directly, at its --ca-listen", "only minions are served through a gateway")

func (s *server) authenticate(ctx context.Context, c *call, role identity.Role) (err error) {
	if c.relayed && role != identity.Minion {
		return errRelayed
	}
	if c.caller, err = s.trust.Verify(c.chain, role, time.Now()); err != nil {
		return refused(fault.WithHint(err, "pass the --dir of a "+string(role)+" of this installation"))
	}
	c.audit.By = c.caller.String()
	member, err := get[record.Member](ctx, s.store, record.MemberKey(c.caller))
	if err != nil {
		return err
	}
	return refused(member.Value.Admit(c.caller, c.key()))
}
