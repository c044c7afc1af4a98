package uplink

import (
	"slices"
	"sync"

	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

// maxSessions is more than the masters that one minion asks by turns.
const maxSessions = 16

// sessionScope is all that must stay the same for a session to last.
type sessionScope struct {
	bridge, boot string
	epoch        uint32
	ownKey       string
}

type scopedSession struct {
	message.Session
	scope sessionScope
}

// sessions keeps the latest that bridges have granted. The zero value is ready.
type sessions struct {
	makeBox sync.Once
	box     seal.Box

	mu      sync.Mutex
	granted []scopedSession
}

// ownBox lives only in this process.
func (s *sessions) ownBox() seal.Box {
	s.makeBox.Do(func() { s.box = seal.NewSecret().Box() })
	return s.box
}

func (s *sessions) find(scope sessionScope) (session message.Session, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, granted := range s.granted {
		if granted.scope == scope {
			return granted.Session, true
		}
	}
	return session, false
}

// take keeps the session in a reply. Without one the shim goes on signing.
func (s *sessions) take(scope sessionScope, reply message.Reply) {
	if reply.Session == nil {
		return
	}
	session, err := message.OpenSession(s.ownBox(), reply.Session)
	if err != nil {
		return
	}
	s.forget(scope.bridge)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.granted = append(s.granted, scopedSession{session, scope})
	s.granted = slices.Delete(s.granted, 0, max(0, len(s.granted)-maxSessions))
}

func (s *sessions) forget(bridge string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.granted = slices.DeleteFunc(s.granted, func(granted scopedSession) bool { return granted.scope.bridge == bridge })
}
