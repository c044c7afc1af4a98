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
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/metrics"
)

// pollTime is how long a poll waits for the master. It is well within a gateway's CallTimeout.
const pollTime = 3 * time.Second

// Request is one that the minion's key has signed.
type Request struct {
	Minion string
	Head   message.RequestHead

	secret message.Exchange
	pieces [][]byte
}

// Body opens the request. It returns message.ErrTooLarge for one of more than limit bytes.
func (r *Request) Body(limit int) ([]byte, error) {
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
	table   *table
	countBy func(message.Status)
}

// NewServer returns one that must be run.
func NewServer(config Config) *Server {
	s := &Server{Config: config, table: newTable()}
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

// Run ends the exchanges that their shims have left, until ctx ends.
func (s *Server) Run(ctx context.Context) {
	isRevoked := func(id string) bool {
		state := s.Roster.Minion(id).State
		return state == record.Revoked || state == "" // or it has been forgotten since
	}
	retry.Every(ctx, time.Second, func() {
		s.table.mu.Lock()
		defer s.table.mu.Unlock()
		for _, id := range s.table.dropAbandoned() {
			s.Tally.Note("request abandoned", errors.New("its shim stopped asking, or is too slow"), "minion", id)
		}
		s.table.forgetRevoked(isRevoked)
	})
}

func gone(why string) *message.Progress { return &message.Progress{State: message.Gone, Reason: why} }

func busy(why string) *message.Progress { return &message.Progress{State: message.Busy, Reason: why} }

// respond may fail, and the shim then repeats its step.
func (s *Server) respond(subject string, progress *message.Progress) {
	_ = s.Conn.Publish(subject, pack.Encode(progress))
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
	id := record.Untoken(bus.Part(m.Subject, 4))
	progress, err := s.call(id, m)
	switch {
	case err != nil:
		hinted := fault.WithHint(err, "if this lasts, a gateway or NATS is being tampered with")
		s.Tally.Note("call refused", hinted, "minion", fmt.Sprintf("%.80s", id))
		s.respond(m.Reply, gone(err.Error()))
	case progress == nil: // it waits for the master
	case progress.State == message.Busy && s.Len() >= MaxOpen: // a late answer has the gateway hold the others back
		time.AfterFunc(time.Second, func() { s.respond(m.Reply, progress) })
	default:
		s.respond(m.Reply, progress)
	}
}

func (s *Server) call(id string, m *nats.Msg) (*message.Progress, error) {
	step, err := pack.Decode[message.Step](m.Data)
	if err != nil {
		return nil, err
	}
	key := s.Roster.MinionKey(id)
	if key == nil {
		return nil, errors.New("the minion is not on the roster")
	}
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	from := s.table.peer(id, key)
	if from.open[step.Exchange] == nil && step.Op == message.Send && step.Index == 0 {
		refusal, err := s.open(from, step)
		if refusal != nil || err != nil {
			return refusal, err
		}
	}
	return s.step(from.open[step.Exchange], step, m.Reply)
}

// open verifies a request's head and begins its exchange, or says why not. The table is locked, as in step.
func (s *Server) open(from *peer, step message.Step) (refusal *message.Progress, err error) {
	keys := s.Keyring.Current()
	if keys == nil || step.Epoch > keys.Manifest.Value.Epoch.Fleet {
		return busy("it does not have the fleet's key yet"), nil
	}
	box, ok := keys.Boxes[step.Epoch]
	if !ok {
		return nil, errors.New("the request is sealed to a key that is retired")
	}
	if refusal := s.pushBack(from, 0); refusal != nil { // before the cost of opening it
		return refusal, nil
	}
	secret, head, err := message.OpenRequest(step.Exchange, step.Head, box, from.key)
	if err != nil {
		return nil, fmt.Errorf("the request is %w", err)
	}
	if head.Fleet != s.Self.Fleet || head.Minion != from.id || head.Bridge != s.Self.ID {
		return nil, errors.New("the request was made for another minion or bridge")
	}
	if head.Boot != s.Boot {
		return gone("the bridge has restarted"), nil
	}
	if refusal := s.pushBack(from, head.Body.Size); refusal != nil {
		return refusal, nil
	}
	floor, seen := from.counters.admit(head.Counter)
	if seen {
		return gone("it has had its answer"), nil
	}
	if floor > 0 {
		s.Tally.Note("old request refused", errors.New("it is a replay, or the minion's clock was set back"), "minion", from.id)
		sealed := secret.SealReply(message.Reply{Status: message.Stale, Floor: floor})
		return &message.Progress{State: message.Data, Head: sealed.Head, Data: sealed.Body}, nil
	}
	s.table.add(s.Tasks.Context(), from, secret, head)
	return nil, nil
}

func (s *Server) pushBack(from *peer, size int) *message.Progress {
	err := s.table.room(from, size)
	if err == nil {
		return nil
	}
	s.Tally.Note("request pushed back", err, "minion", from.id)
	return busy(err.Error())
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
	handle := func() message.Reply { return s.Handler(x.ctx, &x.Request) }
	var reply message.Reply
	if x.Head.Kind == message.KindSalt && x.Head.Outbox != 0 {
		reply = s.table.once(x.ctx, x.from, x.Head.Outbox, handle)
	} else {
		reply = handle()
	}
	s.countBy(reply.Status)
	if reply.Status == message.Refused {
		s.Tally.Note("request refused", errors.New(reply.Reason), "minion", x.Minion)
	} else if reply.Status != message.OK {
		s.Tally.NoteError(x.ctx, "request failed", errors.New(reply.Reason), "minion", x.Minion)
	}
	return x.secret.SealReply(reply)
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
