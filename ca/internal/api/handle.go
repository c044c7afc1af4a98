package api

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"

	"github.com/saltgate/saltgate/ca/internal/audit"
	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

// Call is one request: who made it, and the audit record that it will leave.
type Call struct {
	Chain   []*x509.Certificate
	Relayed bool          // by a gateway, and so from anywhere
	Caller  identity.Name // zero if the method is for Anybody
	Audit   caapi.AuditRecord

	named   identity.Name
	foreign error
}

// Issued is what Trust.Issued says of the chain. That checks a signature, so it is asked once for each call.
func (c *Call) Issued() (identity.Name, error) { return c.named, c.foreign }

// Key is the one that TLS has proved the caller to hold.
func (c *Call) Key() seal.PublicKey { return seal.PublicKeyOf(c.Chain[0].PublicKey) }

// Handler serves one method. If it sets an action in the call's audit record, or refuses, that is stored before the
// caller hears of it.
type Handler[Req, Resp any] func(context.Context, *Call, Req) (Resp, error)

// Handle serves one method to those who have the rights.
func Handle[Req, Resp any](s *Server, method caapi.Method[Req, Resp], rights Rights, serve Handler[Req, Resp]) {
	_, isScoped := any(new(Req)).(caapi.Scoped)
	if rights.admitsFleetsPeople() && !isScoped {
		panic(string(method) + " cannot be kept to one fleet")
	}
	s.methods = append(s.methods, Method{string(method), rights, reflect.TypeFor[Req](), reflect.TypeFor[Resp]()})
	s.mux.HandleFunc("POST "+string(method), func(w http.ResponseWriter, r *http.Request) {
		// A caller who hangs up does not leave a change half made.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), caapi.Timeout)
		defer cancel()
		c := callOf(r)
		c.named, c.foreign = s.store.Roster.Trust.Issued(c.Chain)
		var resp Resp
		req, err := read[Req](ctx, s, c, rights, http.MaxBytesReader(w, r.Body, rights.maxBody()))
		if err == nil {
			resp, err = serve(ctx, c, req)
		}
		if err == nil && c.Audit.Action != "" {
			err = s.audit.Write(ctx, c.Audit)
		}
		if err != nil {
			s.writeProblem(ctx, w, c, string(method), err)
			return
		}
		writeJSON(w, http.StatusOK, resp)
	})
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the caller has gone, and will ask again
}

// malformed marks a request that could not be read.
type malformed struct{ error }

func (m malformed) Unwrap() error { return m.error }

// read checks the caller before the body, and again after it, as a caller may hold the body back until it has been revoked.
func read[Req any](ctx context.Context, s *Server, c *Call, rights Rights, body io.Reader) (req Req, err error) {
	if err := s.checkPace(c); err != nil {
		return req, err
	}
	if err := s.authenticate(ctx, c, rights); err != nil {
		return req, err
	}
	decoder := json.NewDecoder(body)
	if c.Caller.Role.IsPerson() { // a field that is mistyped must not pass for one that is left out
		decoder.DisallowUnknownFields()
	}
	if err := decoder.Decode(&req); err != nil {
		const hint = "see the API's description, and check that the CA runs a release as new as the caller"
		return req, malformed{refusal.New(hint, "the request is not this method's JSON, of at most %d bytes: %.200s", rights.maxBody(), err)}
	}
	if err := s.authenticate(ctx, c, rights); err != nil {
		return req, err
	}
	scoped, _ := any(&req).(caapi.Scoped)
	return req, confine(c, scoped)
}

func notFound(w http.ResponseWriter, r *http.Request) {
	problem := caapi.Problem{
		Error: fmt.Sprintf("there is no method %.10s %.80q", r.Method, r.URL.Path),
		Hint:  "every method is a POST; check that the CA and the caller are of one release",
	}
	writeJSON(w, http.StatusNotFound, problem)
}

func (s *Server) writeProblem(ctx context.Context, w http.ResponseWriter, c *Call, method string, err error) {
	status := http.StatusServiceUnavailable
	_, isTooFast := errors.AsType[tooFast](err)
	switch {
	case isTooFast:
		status = http.StatusTooManyRequests
		s.tally.Note("request refused", err, "by", c.Audit.By)
	case refusal.Is(err):
		status = http.StatusForbidden
		s.noteRefusal(ctx, c, method, err)
	case refusal.Concealed(err) != nil:
		s.noteRefusal(ctx, c, method, refusal.Concealed(err))
	case !refusal.IsPostponed(err):
		s.tally.Note("request failed", err, "method", method)
		if c.Relayed || c.Caller.Role.InFleet() { // a stranger or a customer learns nothing of the centre
			err = fault.New("try again; if this lasts, read the log of `ca`", "it has a fault of its own")
		}
	}
	if _, isMalformed := errors.AsType[malformed](err); isMalformed {
		status = http.StatusBadRequest
	}
	problem := caapi.Problem{Error: err.Error(), Hint: fault.Hint(err), Waiting: refusal.IsPostponed(err), Removed: refusal.IsRemoved(err)}
	writeJSON(w, status, problem)
}

func (s *Server) noteRefusal(ctx context.Context, c *Call, method string, why error) {
	c.Audit.Action = audit.Refuse
	c.Audit.Detail = method + ": " + why.Error()
	s.tally.Note("request refused", why, "method", method, "from", c.Audit.From)
	s.tally.NoteError(ctx, "cannot store an audit record", s.audit.Write(ctx, c.Audit))
	if fault.CauseOf(why) == fault.OverQuota { // which has been told already
		return
	}
	// A stranger may claim any name, so the news has no role, and is not taken for a minion's own trouble.
	who := identity.Name{ID: fmt.Sprintf("%.255s", c.Audit.Name.ID)}
	if s.store.Roster.Manifest(c.Audit.Name.Fleet).Version > 0 {
		who.Fleet = c.Audit.Name.Fleet
	}
	s.news.Tell(who, fmt.Errorf("the CA refused %s: %w", method, why))
}
