package gateway

import (
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

var (
	heartbeat    = wire.Frame{Ping: &wire.Ping{}}.Encode()
	processStart = time.Now()
)

// heartbeats lists each session under the sweep that next has to look at it, so a sweep does not pass over all of them.
// The zero value is ready.
type heartbeats struct {
	mu    sync.Mutex
	due   map[int64][]*session // by the number of the sweep, since processStart; nil where one has ended
	swept int64
}

// schedule lists s for its next heartbeat, or for when it has been silent too long. Traffic only makes those later.
func (h *heartbeats) schedule(s *session) {
	when := min(time.Duration(s.beat.Load()), time.Duration(s.heard.Load())+wire.Silence)
	h.mu.Lock()
	defer h.mu.Unlock()
	if s.sweep == never {
		return
	}
	if h.due == nil {
		h.due = map[int64][]*session{}
	}
	s.sweep = max(int64(when/sweepEvery), h.swept+1)
	s.placeInSweep = len(h.due[s.sweep])
	h.due[s.sweep] = append(h.due[s.sweep], s)
}

// never is the sweep of a session that has ended.
const never = -1

// remove is for a session that has been scheduled.
func (h *heartbeats) remove(s *session) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if listed := h.due[s.sweep]; listed != nil { // or a sweep has it
		listed[s.placeInSweep] = nil
	}
	s.sweep = never
}

func (h *heartbeats) take(now time.Duration) (due []*session) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.swept = int64(now / sweepEvery)
	for sweep, sessions := range h.due {
		if sweep <= h.swept {
			due = append(due, sessions...)
			delete(h.due, sweep)
		}
	}
	return slices.DeleteFunc(due, func(s *session) bool { return s == nil })
}

// sweep sends the heartbeats that are due before the next one, and closes the sessions that have fallen silent.
func (h *heartbeats) sweep(now time.Duration) {
	for _, s := range h.take(now) {
		switch {
		case now-time.Duration(s.heard.Load()) > wire.Silence:
			_ = s.closeFor(wire.ErrSilent)
			continue
		case now+sweepEvery >= time.Duration(s.beat.Load()):
			s.putOffHeartbeat(now)
			s.sendEncoded(heartbeat)
		}
		h.schedule(s)
	}
}

// putOffHeartbeat is called when something is sent.
func (s *session) putOffHeartbeat(now time.Duration) { s.beat.Store(int64(now + s.beatEvery)) }

// newBeatInterval differs between sessions, so that those which have had one job drift apart again.
func newBeatInterval() time.Duration {
	const lateSweep, spread = time.Second, 2 * time.Second
	return wire.Heartbeat - lateSweep - retry.Upto(spread)
}
