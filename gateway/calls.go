package gateway

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/share"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// maxFetches bounds the pieces of a fleet's large jobs that are being read from NATS.
const maxFetches = 64

type calls struct {
	held share.Pool // the bytes of calls that wait for a window

	mu      sync.Mutex
	pending map[string]*pendingCall // by reply subject, which holds the fleet
	windows map[string]*window      // of the bridges that have calls
}

type pendingCall struct {
	session *session
	id      uint64
	timer   *time.Timer

	fleet          string
	subject, reply string
	body           []byte // until it goes
	sent           int    // its size
	held           bool
	window         *window // in which it has a place
}

// open counts one more call. It reports false for a session that is dismissed.
func (s *session) open() (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closeReason != nil {
		return false, nil
	}
	s.calls++
	if s.calls > wire.MaxCalls {
		return false, fault.New("check that the peer is saltgate-shim", "%w: more than %d calls are unanswered", wire.ErrMalformed, wire.MaxCalls)
	}
	return true, nil
}

func (s *session) answer(id uint64, body []byte, err error) {
	if len(body) > wire.MaxFrame-64 {
		err = errors.New("the answer does not fit a frame")
	}
	a := wire.Answer{ID: id, Body: body}
	if err != nil {
		a = wire.Answer{ID: id, Error: err.Error(), Cause: fault.CauseOf(err)}
	}
	frame := wire.Frame{Answer: &a}.Encode()
	s.mu.Lock()
	if len(frame) <= smallAnswer {
		s.small = append(s.small, frame)
	} else {
		s.large = append(s.large, frame)
	}
	s.mu.Unlock()
	s.wake()
}

// forward puts a call to a bridge of the session's own fleet, under the minion's id.
func (g *gateway) forward(s *session, call *wire.Call) error {
	if ok, err := s.open(); !ok {
		return err
	}
	if identity.CheckID(call.Bridge) != nil {
		s.answer(call.ID, nil, errors.New("that is no bridge's id"))
		return nil
	}
	if err := g.paceRequest(s.fleet, len(call.Body)); err != nil {
		s.answer(call.ID, nil, err)
		return nil
	}
	answers, err := g.answersOf(s.fleet)
	if err != nil {
		s.answer(call.ID, nil, err)
		return nil
	}
	g.meters.calls.Add(1)
	bridge := bus.Calls(s.name.Fleet, call.Bridge)
	c := &pendingCall{
		session: s,
		id:      call.ID,
		fleet:   s.name.Fleet,
		subject: bridge + record.Token(s.name.ID),
		reply:   answers + rand.Text(),
		body:    call.Body,
		sent:    len(call.Body),
	}
	// Only an exchange's first step waits for room in the bridge's window.
	sendNow := !message.Begins(call.Body)
	g.calls.mu.Lock()
	g.calls.pending[c.reply] = c
	c.timer = time.AfterFunc(wire.CallTimeout, func() { g.settle(c.reply, nil, errNoAnswer) })
	if !sendNow {
		sendNow, err = g.calls.enter(c, bridge)
	}
	g.calls.mu.Unlock()
	if sendNow {
		g.put(c)
	} else if err != nil {
		g.settle(c.reply, nil, err)
	}
	return nil
}

func (g *gateway) put(c *pendingCall) {
	body := c.body
	c.body = nil
	if g.conn.PublishRequest(c.subject, c.reply, body) != nil {
		g.settle(c.reply, nil, errCutOff)
	}
}

func (g *gateway) takeAnswer(m *nats.Msg) {
	if len(m.Data) == 0 { // NATS's word that nobody listens
		g.settle(m.Subject, nil, fault.NoBridge.New("", "the bridge is not connected"))
		return
	}
	g.settle(m.Subject, m.Data, nil)
}

func (g *gateway) settle(reply string, body []byte, err error) {
	g.calls.mu.Lock()
	call := g.calls.pending[reply]
	if call == nil {
		g.calls.mu.Unlock()
		return
	}
	delete(g.calls.pending, reply)
	next := g.calls.leave(call, err)
	g.calls.mu.Unlock()
	call.timer.Stop()
	if err == nil { // besides the answer, what a call brings may go to the history, to the other masters and to the ledger
		call.session.fleet.asked.Add(bus.Weight(4, int64(len(body)+3*call.sent)))
	}
	if err != nil {
		g.tally.Note("call failed", err, "minion", call.session.name.ID)
	}
	call.session.answer(call.id, body, err)
	for _, c := range next {
		g.put(c)
	}
}

// fetch reads one piece of a large job of the session's own fleet.
func (g *gateway) fetch(s *session, f *wire.Fetch) error {
	if ok, err := s.open(); !ok {
		return err
	}
	if len(f.Job) != len(message.JobID{}) || f.Index < 0 {
		s.answer(f.ID, nil, errors.New("that is no piece of a job"))
		return nil
	}
	if err := g.paceRequest(s.fleet, 0); err != nil {
		s.answer(f.ID, nil, err)
		return nil
	}
	g.workers.Go(func() {
		ctx, cancel := context.WithTimeout(g.life, wire.CallTimeout)
		defer cancel()
		select {
		case s.fleet.fetches <- struct{}{}:
			piece, err := g.conn.Piece(ctx, bus.Piece(s.name.Fleet, message.JobID(f.Job), f.Index))
			<-s.fleet.fetches
			s.answer(f.ID, piece, err)
		case <-ctx.Done():
			s.answer(f.ID, nil, errors.New("the gateway is busy"))
		}
	})
	return nil
}
