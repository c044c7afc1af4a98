package gateway

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/saltgate/saltgate/gateway/internal/wspoll"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

// beating returns a session that has connected at the time 0.
func beating(t *testing.T, g *gateway) *session {
	conn, peer := net.Pipe()
	t.Cleanup(func() { peer.Close() })
	s := &session{g: g, fleet: &fleet{}, socket: wspoll.Wrap(conn), beatEvery: newBeatInterval()}
	s.putOffHeartbeat(0)
	g.heartbeats.schedule(s)
	return s
}

func TestAHeartbeatComesInTimeAndOnlyAfterSilence(t *testing.T) {
	const trafficEnds = time.Minute
	for range 50 {
		g := &gateway{}
		s, lastSent := beating(t, g), time.Duration(0)
		for now := time.Duration(0); now < 5*time.Minute; now += sweepEvery + 7*time.Millisecond {
			s.heard.Store(int64(now))
			if now < trafficEnds {
				s.putOffHeartbeat(now)
				lastSent = now
			}
			g.heartbeats.sweep(now)
			silent, hasBeaten := now-lastSent, len(s.control) > 0
			if silent >= wire.Heartbeat || hasBeaten && silent < wire.Heartbeat*2/3 {
				t.Fatalf("at %s nothing was sent for %s; a heartbeat: %t", now, silent, hasBeaten)
			}
			if hasBeaten {
				s.control, lastSent = nil, now
			}
		}
	}
}

func TestASilentSessionIsClosedAndAnEndedOneForgotten(t *testing.T) {
	g := &gateway{}
	silent, ended := beating(t, g), beating(t, g)
	g.heartbeats.remove(ended)
	for now := sweepEvery; now <= wire.Silence+sweepEvery; now += sweepEvery {
		if silent.closeReason != nil {
			t.Fatalf("it was closed before %s", now)
		}
		g.heartbeats.sweep(now)
	}
	if !errors.Is(silent.closeReason, wire.ErrSilent) || len(ended.control) > 0 || len(g.heartbeats.due) > 0 {
		t.Errorf("closed for %v; %d frames for the ended one; %d sweeps listed", silent.closeReason, len(ended.control), len(g.heartbeats.due))
	}
}
