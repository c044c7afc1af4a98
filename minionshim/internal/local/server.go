// Package local is the master that the minion sees: two ports on loopback, and Salt's own cryptography.
//
// It signs the minion in, passes each request to a Handler, and hands jobs to the daemon. Each connection has a
// goroutine of its own. AwaitMinion and Deliver are for the one goroutine that delivers jobs.
package local

import (
	"cmp"
	"context"
	"crypto/rsa"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/minionconf"
	"github.com/saltgate/saltgate/minionshim/internal/procs"
)

// Config says which minion to serve.
type Config struct {
	ID      string
	Mandate identity.Mandate
	Listen  netip.AddrPort // for requests; jobs use the port below
	Key     *rsa.PrivateKey
	// Minion returns its configuration as it is now.
	Minion func(context.Context) minionconf.Minion
	// NewHandler is called for each connection to the request port.
	NewHandler func(net.Conn) Handler
	Tally      *tally.Tally
}

// Handler serves the requests of one connection. With an error that is no Failure the minion gets no answer,
// and Salt then retries or fails as it does with no master.
type Handler func(context.Context, salt.Request) (Answer, error)

// Answer is a master's reply.
type Answer struct {
	Value salt.Value
	Clear bool // the master sent it unencrypted, to say that it did not take the request
}

// Failure is an error that the Salt user gets at once. Only 32 characters of it reach them.
type Failure string

func (f Failure) Error() string { return string(f) }

// Server is one minion's master.
type Server struct {
	config      Config
	keys        *keys
	subscribers *subscribers
	probe       probe
	outage      outage
	ports       []port
	serving     sync.WaitGroup
}

// answer returns the reply to one message, or nil.
func (s *Server) answer(ctx context.Context, conn net.Conn, handle Handler, frame []byte) []byte {
	envelope, err := salt.ParseEnvelope(frame)
	if err != nil {
		s.note(ctx, "local request refused", fault.WithHint(err, "only this host's salt-minion should use the shim's ports"))
		return nil
	}
	if envelope.Clear && envelope.Load.Get("cmd").Text() == "ping" {
		return s.answerPing(envelope.Load)
	}
	if envelope.Clear {
		return s.signIn(ctx, conn, envelope)
	}
	session := s.keys.current()
	request, err := session.master.Open(envelope, session.key)
	if err != nil || session.holder == nil {
		return salt.Str(salt.BadLoad)
	}
	answer, err := handle(ctx, request)
	var reply []byte
	failure, isFailure := errors.AsType[Failure](err)
	switch {
	case isFailure:
		s.note(ctx, "request failed", err, "cmd", fmt.Sprintf("%.32s", request.Cmd()))
		return request.Failure(string(failure))
	case err != nil:
	case answer.Clear:
		reply = answer.Value
	case request.Cmd() == "_pillar":
		reply, err = session.master.PillarReply(request, session.holder, answer.Value)
	default:
		reply = request.Reply(answer.Value)
	}
	if err != nil {
		s.config.Tally.Note(
			"request left unanswered",
			fault.WithHint(err, "see `saltgate-shim status`"), "cmd", fmt.Sprintf("%.32s", request.Cmd()),
		)
	}
	return reply
}

func (s *Server) signIn(ctx context.Context, conn net.Conn, envelope salt.Envelope) []byte {
	reply, err := s.keys.signIn(envelope, s.config.Minion(ctx))
	if err != nil {
		s.note(ctx, "sign-in refused", err)
		return reply
	}
	s.noteSignIn(conn)
	return reply
}

// Deliver hands a job to the minion. It returns once a live daemon has taken it, or none has.
func (s *Server) Deliver(job salt.Map) error {
	if err := s.publish(job); err != nil {
		return err
	}
	s.probe.firstJob = cmp.Or(s.probe.firstJob, time.Now())
	return nil
}

func (s *Server) publish(load salt.Map) error {
	frame, err := s.keys.packJob(load)
	if err != nil {
		return err
	}
	return s.subscribers.publish(frame)
}

// Present reports whether a daemon listens for jobs.
func (s *Server) Present() bool { return s.subscribers.count() > 0 }

// Changed is closed when Present may next change.
func (s *Server) Changed() <-chan struct{} { return s.subscribers.changed.Next() }

// Daemons returns the processes that listen for jobs, as far as they can be seen.
func (s *Server) Daemons() []procs.Process { return s.subscribers.processes() }

// FirstSignIn returns when the minion first signed in, or now.
func (s *Server) FirstSignIn() time.Time { return s.keys.firstSignIn() }

// note reports err unless it only says that the shim, or the minion, has stopped.
func (s *Server) note(ctx context.Context, what string, err error, args ...any) {
	if !errors.Is(ctx.Err(), context.Canceled) {
		s.config.Tally.Note(what, err, args...)
	}
}
