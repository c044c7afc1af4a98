package gateway

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// Two hosts that were cloned from one image have one identity, and only one of them may get its jobs. So each new session
// tells all gateways of itself, and gets jobs once none has objected. The holder objects for as long as its shim answers.

const (
	// objectionTime outlasts a round trip between regions.
	objectionTime = 700 * time.Millisecond
	// standbyTime is how long one objection holds. A session on standby claims again each claimEvery.
	standbyTime = 3 * time.Second
	claimEvery  = time.Second
	// probeTime is how long a holder has to show that it is alive. After a mere restart of its host it is not.
	probeTime = 4 * time.Second
)

// claim is how far a session is with getting its minion's jobs. The session's lock guards it.
type claim struct {
	holds     bool
	waitUntil time.Time
	claimAt   time.Time // when to claim again; zero unless another has objected
	probed    time.Time // zero unless a ping is unanswered
}

// rivalry is when another host of a session's identity has shown that it is alive. The session's lock guards it.
type rivalry struct{ first, last time.Time }

// isProven takes two answers. One may be an old ping of a dead shim, which a gateway has read only now.
func (r rivalry) isProven() bool { return r.last.Sub(r.first) >= claimEvery/2 }

// openClaims is the sessions that wait for their jobs, or for the answer to a probe.
type openClaims struct {
	mu       sync.Mutex
	sessions map[*session]bool
}

func (o *openClaims) add(s *session) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.sessions == nil {
		o.sessions = map[*session]bool{}
	}
	o.sessions[s] = true
}

func (o *openClaims) takeAll() []*session {
	o.mu.Lock()
	defer o.mu.Unlock()
	all := slices.Collect(maps.Keys(o.sessions))
	o.sessions = nil
	return all
}

// join is s's claim.
func (s *session) join() bus.Join {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.joinLocked()
}

func (s *session) joinLocked() bus.Join {
	return bus.Join{Minion: s.name.ID, Instance: s.info.Instance, Since: s.info.Since, Holds: s.claim.holds}
}

// outranks reports whether a's host should get the jobs, and not b's.
func outranks(a, b bus.Join) bool {
	if a.Holds != b.Holds {
		return a.Holds
	}
	return cmp.Or(a.Since.Round(0).Compare(b.Since.Round(0)), cmp.Compare(a.Instance, b.Instance)) < 0
}

// beginClaim is called for a new session, and for a clone's when the gateway may have missed an objection.
func (g *gateway) beginClaim(s *session) {
	if s.probe {
		return
	}
	s.mu.Lock()
	s.claim = claim{waitUntil: time.Now().Add(objectionTime)}
	s.mu.Unlock()
	g.claims.add(s)
	g.announce(s)
}

func (g *gateway) announce(s *session) { g.publishJoin(s.name.Fleet, s.join()) }

func (g *gateway) publishJoin(fleet string, join bus.Join) {
	_ = g.conn.Publish(bus.Joins(fleet), bus.Encode(join)) // a gateway that was cut off announces all again
}

func (g *gateway) takeJoin(m *nats.Msg) {
	rival, err := bus.Decode[bus.Join](m.Data)
	if err != nil || identity.CheckFleet(bus.FleetOf(m.Subject)) != nil {
		return
	}
	for _, s := range g.fleet(bus.FleetOf(m.Subject)).of(rival.Minion) {
		if s.info.Instance == rival.Instance {
			g.meetTwin(s, rival)
		} else {
			g.meetRival(s, rival)
		}
	}
}

// meetTwin passes the claim on, while a shim that moves to another gateway has two connections.
func (g *gateway) meetTwin(s *session, twin bus.Join) {
	own := s.join()
	switch {
	case twin.Since.Equal(own.Since): // which is its own announcement
	case own.Holds && !twin.Holds:
		g.announce(s)
	case twin.Holds && !own.Holds:
		s.mu.Lock()
		wasStandby := s.info.Standby
		s.claim, s.rivalry, s.info.Standby = claim{holds: true, probed: s.claim.probed}, rivalry{}, false
		s.mu.Unlock()
		s.wake()
		if wasStandby {
			g.recordPresence(s, nil)
		}
	}
}

// endClaim is called as a session ends. If its shim has just moved, the new connection goes ahead of a clone that waits.
func (g *gateway) endClaim(s *session) {
	if s.connection().Cloned && s.join().Holds {
		g.announce(s)
	}
}

// meetRival has s object, or give way.
func (g *gateway) meetRival(s *session, rival bus.Join) {
	now := time.Now()
	s.mu.Lock()
	isClosing := s.closeReason != nil
	wins := outranks(s.joinLocked(), rival)
	mustProbe := wins && s.claim.probed.IsZero()
	if mustProbe {
		s.claim.probed = now
	}
	if !wins {
		s.claim.holds = false
		s.claim.waitUntil = now.Add(standbyTime)
		s.claim.claimAt = cmp.Or(s.claim.claimAt, now.Add(claimEvery))
	}
	if !wins && rival.Alive {
		s.rivalry = rivalry{first: cmp.Or(s.rivalry.first, now), last: now}
	}
	s.mu.Unlock()
	if isClosing {
		return
	}
	g.claims.add(s)
	if wins {
		g.announce(s)
	}
	if mustProbe {
		s.send(wire.Frame{Ping: &wire.Ping{Answer: true}})
	}
	if !wins && rival.Alive {
		g.markCloned(s, true)
	}
}

func (g *gateway) takePing(s *session, ping *wire.Ping) {
	if ping.Answer {
		s.sendEncoded(heartbeat)
	}
	s.mu.Lock()
	wasProbed, isStandby := !s.claim.probed.IsZero(), !s.claim.claimAt.IsZero()
	s.claim.probed = time.Time{}
	join := s.joinLocked()
	s.mu.Unlock()
	if wasProbed {
		join.Alive = true
		g.publishJoin(s.name.Fleet, join)
		g.markCloned(s, isStandby)
	}
}

// markCloned tells the operator and the shim, unless that has been done.
func (g *gateway) markCloned(s *session, isStandby bool) {
	s.mu.Lock()
	isNews := !s.info.Cloned || s.info.Standby != isStandby
	s.info.Cloned, s.info.Standby, s.info.Changed = true, isStandby, time.Now().Unix()
	address := s.info.Address
	s.mu.Unlock()
	if !isNews {
		return
	}
	which := "gets its jobs"
	if isStandby {
		which = "gets no jobs"
	}
	err := fault.New("`saltgate minions` shows both addresses; on the copy, run `saltgate-shim reset --copy` and join it under an id of its own",
		"another live host is using the identity of %s, and the one at %s %s", s.name, address, which)
	g.tally.Note("identity is cloned", err)
	s.send(wire.Frame{Notice: wire.ReasonOf(err)})
	g.recordPresence(s, nil)
}

// reviewClaims does what has fallen due with time.
func (g *gateway) reviewClaims() {
	for _, s := range g.claims.takeAll() {
		isOpen := g.reviewClaim(s, time.Now())
		if isOpen {
			g.claims.add(s)
		}
	}
}

func (g *gateway) reviewClaim(s *session, now time.Time) (isOpen bool) {
	s.mu.Lock()
	was, isClosing := s.claim, s.closeReason != nil
	isDue := !was.claimAt.IsZero() && now.After(was.claimAt)
	if isDue {
		s.claim.claimAt = now.Add(claimEvery)
	}
	s.mu.Unlock()
	switch {
	case isClosing:
		return false
	case !was.probed.IsZero() && now.Sub(was.probed) > probeTime:
		s.dismiss(fault.New("", "its identity has connected anew, and it did not answer"))
		return false
	case !was.holds && !g.conn.IsConnected(): // no objection could come
		g.beginClaim(s)
	case !was.holds && now.After(was.waitUntil):
		g.grantClaim(s, now)
	case !was.holds && isDue:
		g.announce(s)
	}
	return !was.holds || !was.probed.IsZero()
}

func (g *gateway) grantClaim(s *session, now time.Time) {
	s.mu.Lock()
	wasStandby := s.info.Standby
	isGranted := now.After(s.claim.waitUntil) // or an objection has just come
	if isGranted && s.rivalry.isProven() {    // the other host has had the earlier jobs
		s.admitted = now
	}
	if isGranted {
		s.claim, s.rivalry = claim{holds: true, probed: s.claim.probed}, rivalry{}
		s.info.Standby = false
	}
	s.mu.Unlock()
	s.wake()
	if wasStandby {
		g.recordPresence(s, nil)
	}
}

// reopenClonesClaims is called when the gateway is cut off, as another may then give a clone the jobs.
func (g *gateway) reopenClonesClaims() {
	for _, s := range g.allSessions() {
		if s.connection().Cloned {
			g.beginClaim(s)
		}
	}
}
