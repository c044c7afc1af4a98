package uplink

import (
	"slices"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

const (
	// maxSessions is more than the masters that one minion asks by turns.
	maxSessions = 16
	// sessionLife bounds how long a snapshot of this process is of use against it. Each session ends in the second half
	// of that time, so that a fleet's do not end together.
	sessionLife = time.Hour
)

// sessionScope is all that must stay the same for a session to last.
type sessionScope struct {
	bridge, boot string
	epoch        uint32 // a bridge that was revoked may know a session of an earlier one
	ownKey       string
}

type scopedSession struct {
	message.Session
	scope sessionScope
	ends  time.Time
}

// hasEnded asks both clocks, as the monotonic one stands still while a host sleeps, and the other can be set back.
func (s scopedSession) hasEnded() bool {
	now := time.Now()
	return !now.Before(s.ends) || !now.Round(0).Before(s.ends)
}

// offer asks for a session. Each has a new box, or a copy of this process could ask for the same session later.
type offer struct {
	box  seal.Box
	made time.Time
}

func newOffer() offer { return offer{seal.NewSecret().Box(), time.Now()} }

// sessions keeps the latest that bridges have granted. The zero value is ready.
type sessions struct {
	mu      sync.Mutex
	granted []scopedSession
}

func (s *sessions) find(scope sessionScope) (session message.Session, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, granted := range s.granted {
		if granted.scope == scope && !granted.hasEnded() {
			return granted.Session, true
		}
	}
	return session, false
}

// take keeps the session that a reply has granted. Without one the shim goes on signing.
func (s *sessions) take(scope sessionScope, offered offer, grant []byte) {
	session, err := message.OpenSession(offered.box, grant)
	if err != nil {
		return
	}
	ends := offered.made.Add(sessionLife - retry.Upto(sessionLife/2))
	s.forget(scope.bridge)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.granted = append(s.granted, scopedSession{session, scope, ends})
	s.granted = slices.Delete(s.granted, 0, max(0, len(s.granted)-maxSessions))
}

func (s *sessions) forget(bridge string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.granted = slices.DeleteFunc(s.granted, func(granted scopedSession) bool { return granted.scope.bridge == bridge })
}
