package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/saltgate/saltgate/gateway/internal/wspoll"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt/target"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	// frameRate slows a shim that sends more frames a second, by not reading.
	frameRate = 2000
	// Answers above smallAnswer wait behind everything else.
	smallAnswer = 8 << 10
	maxControl  = 1024
	batchSize   = 32 << 10
	// linger lets a busy shim read why it is dismissed. A reset would discard that.
	linger = 5 * time.Second
)

// session is one shim's connection. It has no goroutine or timer of its own. What
// waits to be written is bounded by the shim's own calls: jobs stay in the fleet's
// log until the socket has room.
type session struct {
	g         *gateway
	fleet     *fleet
	socket    *wspoll.Socket
	ws        *wspoll.Stream
	stream    io.ReadWriter // of frames, over ws
	name      identity.Name
	key       seal.PublicKey
	listed    target.Key
	admitted  time.Time // no job from before this is for it
	beatEvery time.Duration

	place      int  // in its fleet, whose lock guards it
	probe      bool // a doctor's, which its fleet does not list
	hasMandate bool // it has a mandate, and gets every job

	// Where heartbeats lists it, whose lock guards these.
	sweep        int64
	placeInSweep int

	pace        *rate.Limiter // Serve's own
	isQueued    atomic.Bool   // for a writer
	heard, beat atomic.Int64  // since processStart: its last frame, and when it is due one

	mu           sync.Mutex
	begun        bool // the socket is the poller's, so a write does not wait
	info         bus.Connection
	control      [][]byte
	small, large [][]byte // answers
	calls        int      // not yet answered, or not yet written
	credit       int      // jobs that the shim has room for
	sent         progress
	claim        claim
	rivalry      rivalry
	closeReason  error // why it is being closed
}

func newSession(g *gateway, ws webSocket, stream io.ReadWriter, m record.Member, address string, hello wire.Hello) *session {
	s := &session{
		g: g, fleet: g.fleet(m.Name.Fleet), socket: ws.socket.Socket, ws: ws.Stream, stream: stream, pace: rate.NewLimiter(frameRate, frameRate),
		name: m.Name, key: m.Key, listed: target.KeyOf(m.Name.ID), admitted: m.Changed,
		info: bus.Connection{
			Instance: short(hello.Instance), Address: address, Since: time.Now(),
			Software: short(hello.Software), RolledBack: fmt.Sprintf("%.200s", hello.RolledBack),
		},
		control: [][]byte{g.welcome().Encode()}, credit: wire.JobWindow, probe: hello.Probe, beatEvery: newBeatInterval(),
	}
	s.takeHello(hello)
	s.heard.Store(int64(time.Since(processStart)))
	s.putOffHeartbeat(time.Since(processStart))
	return s
}

// takeHello notes what may change while a shim is connected.
func (s *session) takeHello(hello wire.Hello) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.info
	s.info.Salt, s.info.MinionDown = short(hello.Salt), hello.MinionDown
	s.info.Skew, s.info.Notice = hello.Skew, fmt.Sprintf("%.200s", hello.Notice)
	s.info.Reported = s.info.Reported || hello.Reported
	if s.info.MinionDown != before.MinionDown || s.info.Notice != before.Notice || (s.info.Skew == 0) != (before.Skew == 0) {
		s.info.Changed = time.Now().Unix()
	}
}

func (s *session) wants(hint target.Hint) bool {
	return s.hasMandate || hint.Matches(s.name.ID, s.listed)
}

func short(text string) string { return fmt.Sprintf("%.64s", text) }

// Serve takes the frames that have arrived.
func (s *session) Serve() bool {
	s.mu.Lock()
	first := !s.begun
	s.begun = true
	s.mu.Unlock()
	if first {
		s.g.heartbeats.schedule(s)
		s.g.beginClaim(s)
		s.wake()
		s.g.recordPresence(s, nil)
	}
	var err error
	for err == nil {
		err = s.read()
	}
	if errors.Is(err, wspoll.ErrIdle) {
		return true
	}
	if errors.Is(err, wire.ErrMalformed) {
		s.g.tally.Note("connection closed for a bad frame", err, "minion", s.name.ID)
		s.dismiss(err)
		_, _ = io.Copy(io.Discard, s.stream) // closing on unread data would reset the connection, and lose the reason
	}
	err = s.closeFor(wire.Ended(err))
	s.g.heartbeats.remove(s)
	s.g.endClaim(s)
	s.g.recordPresence(s, err)
	s.g.Log.Debug("connection ended", "minion", s.name.ID, "why", err.Error())
	return false
}

// read waits for the rest of a frame, but not for its start.
func (s *session) read() error {
	s.socket.Impatient = true
	f, err := wire.ReadFromShim(s.stream, func() { s.socket.Impatient = false })
	if err != nil {
		return err
	}
	s.heard.Store(int64(time.Since(processStart)))
	if wait := s.pace.Reserve().Delay(); wait > 0 {
		retry.Sleep(s.g.life, wait)
	}
	switch {
	case f.Call != nil:
		return s.g.forward(s, f.Call)
	case f.Fetch != nil:
		return s.g.fetch(s, f.Fetch)
	case f.Taken != nil:
		s.mu.Lock()
		s.credit = min(s.credit+min(max(f.Taken.Jobs, 0), wire.JobWindow), wire.JobWindow)
		s.mu.Unlock()
		s.wake()
	case f.Ping != nil:
		s.g.takePing(s, f.Ping)
	case f.Hello != nil:
		s.takeHello(*f.Hello)
		s.g.recordPresence(s, nil)
	case f.Close != nil:
		return f.Close.Cause.New("", "%.100s", f.Close.Text)
	}
	return nil
}

// Drained lets the session write again.
func (s *session) Drained(err error) {
	if err != nil {
		_ = s.closeFor(err)
	}
	s.wake()
}

// closeFor closes at once, and returns the first reason that there was.
func (s *session) closeFor(why error) error {
	s.mu.Lock()
	s.closeReason = cmp.Or(s.closeReason, why)
	why = s.closeReason
	s.mu.Unlock()
	s.hangUp()
	return why
}

// hangUp writes only to a socket that is the poller's, as that never waits.
func (s *session) hangUp() {
	s.mu.Lock()
	hasBegun := s.begun
	s.mu.Unlock()
	if hasBegun {
		s.ws.SayGoodbye()
	}
	s.socket.Close()
}

// send queues a small frame ahead of jobs and answers.
func (s *session) send(f wire.Frame) { s.sendEncoded(f.Encode()) }

func (s *session) sendEncoded(frame []byte) {
	s.mu.Lock()
	full := len(s.control) >= maxControl
	if !full && s.closeReason == nil {
		s.control = append(s.control, frame)
	}
	s.mu.Unlock()
	if full {
		_ = s.closeFor(errors.New("it fell too far behind"))
	}
	s.wake()
}

// dismiss sends nothing more but the reason, and serves nothing more. The shim then hangs up, or is closed after linger.
func (s *session) dismiss(why error) {
	s.mu.Lock()
	isFirst := s.closeReason == nil
	if isFirst {
		s.closeReason, s.control = why, [][]byte{wire.Frame{Close: wire.ReasonOf(why)}.Encode()}
	}
	s.mu.Unlock()
	if isFirst {
		s.write(nil) // on a busy gateway, the line for a writer could outlast the connection
		time.AfterFunc(linger, s.hangUp)
	}
}

func (s *session) wake() { s.g.writers.wake(s) }

// write sends one batch, which it gathers in the buffer that it returns.
func (s *session) write(batch []byte) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.begun || s.socket.Congested() { // the end of either wakes it
		return batch
	}
	batch = s.next(batch)
	if len(batch) == 0 {
		return batch
	}
	s.putOffHeartbeat(time.Since(processStart))
	if _, err := s.stream.Write(batch); err != nil {
		s.closeReason = cmp.Or(s.closeReason, err)
		s.socket.Close()
	} else if len(batch) >= batchSize || len(s.large) > 0 && s.closeReason == nil {
		s.wake()
	}
	return batch
}

// next adds what to write, most urgent first. The caller holds s.mu.
func (s *session) next(batch []byte) []byte {
	take := func(queue *[][]byte) (n int) {
		for ; len(*queue) > 0 && len(batch) < batchSize; n++ {
			batch = append(batch, (*queue)[0]...)
			*queue = (*queue)[1:]
			if len(*queue) == 0 {
				*queue = nil
			}
		}
		return n
	}
	take(&s.control)
	if s.closeReason != nil {
		return batch
	}
	batch = s.fleet.due(s, batch)
	s.calls -= take(&s.small)
	if len(batch) == 0 {
		s.calls -= take(&s.large)
	}
	return batch
}
