package api

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

const (
	maxOpenBody = 32 << 10
	maxBody     = 4 << 20
)

// Anybody is the role of a method that checks its caller itself.
const Anybody = identity.Role("")

// Witness is the role of a method for whoever has a gateway's or a bridge's certificate, on the roster or not.
const Witness = identity.Role("witness")

// ErrRelayed refuses what only a caller on the centre's own network may ask.
var ErrRelayed = refusal.New("services reach the CA directly, at its --ca-listen", "only minions are served through a gateway")

// Call is one request: who made it, and the audit record that it will leave.
type Call struct {
	Chain   []*x509.Certificate
	Relayed bool          // by a gateway, and so from anywhere
	Caller  identity.Name // zero if the method is for Anybody
	Audit   caapi.AuditRecord
}

// Key is the one that TLS has proved the caller to hold.
func (c *Call) Key() seal.PublicKey { return seal.PublicKeyOf(c.Chain[0].PublicKey) }

// Handler serves one method. If it sets an action in the call's audit record, or refuses, that is stored before the
// caller hears of it.
type Handler[Req, Resp any] func(context.Context, *Call, Req) (Resp, error)

// Handle serves one method to one role.
func Handle[Req, Resp any](s *Server, method caapi.Method[Req, Resp], role identity.Role, serve Handler[Req, Resp]) {
	s.mux.HandleFunc("POST "+string(method), func(w http.ResponseWriter, r *http.Request) {
		// A caller who hangs up does not leave a change half made.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), caapi.Timeout)
		defer cancel()
		c := callOf(r)
		var resp Resp
		req, err := read[Req](ctx, s, c, role, http.MaxBytesReader(w, r.Body, limitFor(role)))
		if err == nil {
			resp, err = serve(ctx, c, req)
		}
		if err == nil && c.Audit.Action != "" {
			err = s.audit.Write(ctx, c.Audit)
		}
		w.Header().Set("Content-Type", "application/json")
		if err != nil {
			s.writeProblem(ctx, w, c, string(method), err)
			return
		}
		_ = json.NewEncoder(w).Encode(resp) // the caller has gone, and will ask again
	})
}

func limitFor(role identity.Role) int64 {
	if role == Anybody || role == identity.Minion {
		return maxOpenBody
	}
	return maxBody
}

// read checks the caller before the body, and again after it, as a caller may hold the body back until it has been revoked.
func read[Req any](ctx context.Context, s *Server, c *Call, role identity.Role, body io.Reader) (req Req, err error) {
	if err := s.authenticate(ctx, c, role); err != nil {
		return req, err
	}
	if err := json.NewDecoder(body).Decode(&req); err != nil {
		return req, refusal.New("check that the caller is Saltgate", "the request is not JSON of at most %d bytes", limitFor(role))
	}
	return req, s.authenticate(ctx, c, role)
}

func (s *Server) authenticate(ctx context.Context, c *Call, role identity.Role) (err error) {
	if role == Anybody {
		return nil
	}
	if c.Relayed && role != identity.Minion {
		return ErrRelayed
	}
	if role == Witness {
		return s.authenticateWitness(c)
	}
	c.Caller, err = s.store.Roster.Trust.Verify(c.Chain, role, time.Now())
	if err != nil {
		return refusal.Of(fault.WithHint(err, "pass the --dir of a "+string(role)+" of this installation"))
	}
	c.Audit.By = c.Caller.String()
	member, err := store.Get[record.Member](ctx, s.store, record.MemberKey(c.Caller))
	if err != nil {
		return err
	}
	return refusal.Of(member.Value.Admit(c.Caller, c.Key()))
}

func (s *Server) authenticateWitness(c *Call) (err error) {
	c.Caller, err = s.store.Roster.Trust.Issued(c.Chain)
	if err != nil || c.Caller.Role != identity.Gateway && c.Caller.Role != identity.Bridge {
		return refusal.New("check that the caller is Saltgate", "only gateways and bridges hand records back")
	}
	c.Audit.By = c.Caller.String()
	return nil
}

func (s *Server) writeProblem(ctx context.Context, w http.ResponseWriter, c *Call, method string, err error) {
	status := http.StatusServiceUnavailable
	switch {
	case refusal.Is(err):
		status = http.StatusForbidden
		c.Audit.Action = "refuse"
		c.Audit.Detail = method + ": " + err.Error()
		s.tally.Note("request refused", err, "method", method, "from", c.Audit.From)
		s.tally.NoteError(ctx, "cannot store an audit record", s.audit.Write(ctx, c.Audit))
	case !refusal.IsPostponed(err):
		s.tally.Note("request failed", err, "method", method)
		if c.Relayed { // a stranger learns nothing of the centre
			err = fault.New("try again; if this lasts, read the log of `ca`", "it has a fault of its own")
		}
	}
	w.WriteHeader(status)
	problem := caapi.Problem{Error: err.Error(), Hint: fault.Hint(err), Waiting: refusal.IsPostponed(err), Removed: refusal.IsRemoved(err)}
	_ = json.NewEncoder(w).Encode(problem)
}
