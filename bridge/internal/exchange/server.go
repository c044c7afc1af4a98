// Package exchange takes in the shims' sealed requests, and gives out the sealed replies.
//
// An exchange is one request and its reply. Each travels in pieces, and each step comes from NATS as one call. The
// Server checks who signed the request, refuses replays, bounds the memory that is held, and hands the whole request
// to a Handler, in a goroutine of its own.
package exchange

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/bridge/internal/fleet"
	"github.com/saltgate/saltgate/bridge/internal/health"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/task"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/metrics"
)

// pollTime is how long a poll waits for the master. It is well within a gateway's CallTimeout.
const pollTime = 3 * time.Second

// Request is one that the minion's key has signed, or that has come in its session.
type Request struct {
	Minion string
	Head   message.RequestHead

	secret message.Exchange
	pieces [][]byte
	opened []byte // of an event of a batch
}

// Body opens the request. It returns message.ErrTooLarge for one of more than limit bytes.
func (r *Request) Body(limit int) ([]byte, error) {
	if r.opened != nil {
		return r.opened, nil
	}
	return r.secret.OpenBody(r.Head, bytes.Join(r.pieces, nil), limit)
}

// Handler answers a request. Its context ends when the shim no longer wants the answer.
type Handler func(context.Context, *Request) message.Reply

// Config is what a Server needs.
type Config struct {
	Self    identity.Name
	Boot    string // names this process, so that a request made for an earlier one is not served twice
	Roster  *fleet.Roster
	Keyring *fleet.Keyring
	Conn    *bus.Conn
	Handler Handler
	Tasks   *task.Group
	Meters  metrics.Part
	Tally   *tally.Tally
}

// Server is safe for concurrent use.
type Server struct {
	Config
	table    *table
	countBy  func(message.Status)
	opening  chan call   // first steps, which wait for an opener
	sessions seal.Secret // from which they all are derived
}

// NewServer returns one that must be run.
func NewServer(config Config) *Server {
	s := &Server{Config: config, table: newTable(), opening: make(chan call, runtime.GOMAXPROCS(0)), sessions: seal.NewSecret()}
	s.countBy = metrics.Counters(config.Meters, "requests_total", "Requests of minions, by how they ended.", "status",
		message.OK, message.Declined, message.Refused, message.Untaken, message.Unsure)
	config.Meters.Gauge("requests_open", "Requests that wait for the master, or are being served.", func() float64 { return float64(s.Len()) })
	return s
}

// Len returns how many exchanges are open.
func (s *Server) Len() int {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	return s.table.count
}

// Run opens requests, and ends the exchanges that their shims have left, until ctx ends.
func (s *Server) Run(ctx context.Context) {
	var workers sync.WaitGroup
	defer workers.Wait()
	for range cap(s.opening) {
		workers.Go(func() { s.runOpener(ctx) })
	}
	workers.Go(func() { retry.Every(ctx, time.Minute, s.forgetRevoked) })
	retry.Every(ctx, time.Second, func() {
		s.table.mu.Lock()
		defer s.table.mu.Unlock()
		for _, id := range s.table.dropAbandoned() {
			s.Tally.Note("request abandoned", errors.New("its shim stopped asking, or is too slow"), "minion", id)
		}
	})
}

func (s *Server) forgetRevoked() {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	s.table.forgetRevoked(func(id string) bool {
		state := s.Roster.Minion(id).State
		return state == record.Revoked || state == "" // or it has been forgotten since
	})
}

func gone(why string) *message.Progress { return &message.Progress{State: message.Gone, Reason: why} }

func busy(why string) *message.Progress { return &message.Progress{State: message.Busy, Reason: why} }

// respond may fail, and the shim then repeats its step.
func (s *Server) respond(subject string, progress *message.Progress) {
	_ = s.Conn.Publish(subject, progress.Encode())
}

// TakeCall deals with one step of an exchange. The id in the subject is only a gateway's word: it picks the key that
// the request must be signed with.
func (s *Server) TakeCall(m *nats.Msg) {
	if bus.Part(m.Reply, 1) != "answer" { // or a caller could have the bridge publish anywhere
		return
	}
	if !s.Roster.WasRead() {
		s.respond(m.Reply, gone(health.ErrStarting.Error()))
		return
	}
	c := call{minion: record.Untoken(bus.Part(m.Subject, 4)), replyTo: m.Reply}
	var err error
	c.step, err = pack.Decode[message.Step](m.Data)
	c.key = s.Roster.MinionKey(c.minion)
	switch {
	case err != nil:
		s.settle(c, nil, err)
	case c.key == nil:
		s.settle(c, nil, errors.New("the minion is not on the roster"))
	case c.step.Op == message.Send && c.step.Index == 0:
		select {
		case s.opening <- c:
		case <-s.Tasks.Context().Done():
		}
	default:
		progress, err := s.resume(c)
		s.settle(c, progress, err)
	}
}

// call is one step, as a gateway has passed it on.
type call struct {
	minion  string
	key     seal.PublicKey
	step    message.Step
	replyTo string
}

func (c call) isInSession() bool { return len(c.step.Box) > 0 }

// settle answers a call. With neither progress nor an error, the call waits for the master.
func (s *Server) settle(c call, progress *message.Progress, err error) {
	switch {
	case err != nil:
		hinted := fault.WithHint(err, "if this lasts, a gateway or NATS is being tampered with")
		s.Tally.Note("call refused", hinted, "minion", fmt.Sprintf("%.80s", c.minion))
		s.respond(c.replyTo, gone(err.Error()))
	case progress == nil:
	case progress.State == message.Busy && s.Len() >= MaxOpen: // a late answer has the gateway hold the others back
		time.AfterFunc(time.Second, func() { s.respond(c.replyTo, progress) })
	default:
		s.respond(c.replyTo, progress)
	}
}

// resume takes a step of an exchange that is open.
func (s *Server) resume(c call) (*message.Progress, error) {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	from, err := s.peerOf(c)
	if err != nil {
		return nil, err
	}
	return s.step(from.open[c.step.Exchange], c.step, c.replyTo)
}

// step returns the answer, or nil if that waits for the master. The table is locked.
func (s *Server) step(x *exchange, step message.Step, replyTo string) (*message.Progress, error) {
	if x == nil || x.dropped {
		return gone("it is over, or was never begun"), nil
	}
	x.touched = time.Now()
	switch step.Op {
	case message.Send:
		if err := s.store(x, step); err != nil {
			return nil, err
		}
		hasMorePieces := len(x.pieces) > 1 && x.reply == nil
		if hasMorePieces || step.Index > 0 {
			return &message.Progress{State: message.Stored}, nil
		}
		return s.poll(x, 0, replyTo), nil
	case message.Poll:
		return s.poll(x, step.Index, replyTo), nil
	case message.Done:
		s.table.drop(x)
		return &message.Progress{State: message.Stored}, nil
	}
	return nil, fmt.Errorf("unknown step %.16q", step.Op)
}

// store takes a piece, and starts the work with the last.
func (s *Server) store(x *exchange, step message.Step) error {
	size := min(message.PieceSize, x.Head.Body.Size-step.Index*message.PieceSize)
	if step.Index < 0 || step.Index >= len(x.pieces) || len(step.Data) != size {
		s.table.drop(x)
		return errors.New("a piece does not fit its request")
	}
	if x.missing == 0 || x.pieces[step.Index] != nil {
		return nil
	}
	x.pieces[step.Index] = step.Data
	x.missing--
	if x.missing == 0 {
		x.working = true
		s.Tasks.Go(func(context.Context) { s.finish(x, s.serve(x)) })
	}
	return nil
}

// serve runs the handler, without the lock.
func (s *Server) serve(x *exchange) message.Sealed {
	if x.Head.Kind == message.KindEvents {
		return x.secret.SealReply(s.serveEvents(x))
	}
	return x.secret.SealReply(s.handle(x, &x.Request))
}

// handle passes r to the handler, unless it is an outbox entry that the master has taken.
func (s *Server) handle(x *exchange, r *Request) message.Reply {
	handle := func() message.Reply { return s.Handler(x.ctx, r) }
	var reply message.Reply
	if r.Head.Kind == message.KindSalt && r.Head.Outbox != 0 {
		reply = s.table.once(x.ctx, x.from, r.Head.Outbox, x.Head.Kind == message.KindEvents, handle)
	} else {
		reply = handle()
	}
	s.countBy(reply.Status)
	if reply.Status == message.Refused {
		s.Tally.Note("request refused", errors.New(reply.Reason), "minion", x.Minion)
	} else if reply.Status != message.OK {
		s.Tally.NoteError(x.ctx, "request failed", errors.New(reply.Reason), "minion", x.Minion)
	}
	return reply
}

func (s *Server) finish(x *exchange, reply message.Sealed) {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	s.table.answer(x, reply)
	if x.dropped {
		s.endPoll(x, gone("it was given up"))
		s.table.drop(x)
	} else if x.poller != "" {
		s.endPoll(x, s.poll(x, 0, ""))
	}
}

// poll returns a piece of the reply. If there is no reply yet it returns nil, and replyTo is answered later.
func (s *Server) poll(x *exchange, index int, replyTo string) *message.Progress {
	if x.reply == nil {
		s.beginPoll(x, replyTo)
		return nil
	}
	progress := &message.Progress{State: message.Data, Data: message.Piece(x.reply.Body, index)}
	if index == 0 {
		progress.Head = x.reply.Head
	}
	if !x.Head.Hold && message.Pieces(len(x.reply.Body)) == 1 {
		s.table.drop(x) // if this is lost, the shim asks anew
	}
	return progress
}

func (s *Server) beginPoll(x *exchange, replyTo string) {
	s.endPoll(x, &message.Progress{State: message.Pending})
	x.poller = replyTo
	x.pollTimer = time.AfterFunc(pollTime, func() {
		s.table.mu.Lock()
		defer s.table.mu.Unlock()
		if x.poller == replyTo {
			s.endPoll(x, &message.Progress{State: message.Pending})
		}
	})
}

func (s *Server) endPoll(x *exchange, progress *message.Progress) {
	if x.poller != "" {
		x.pollTimer.Stop()
		s.respond(x.poller, progress)
		x.poller = ""
	}
}
