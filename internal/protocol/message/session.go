package message

import (
	"crypto/rand"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

const (
	sessionLabel         seal.Label = "session"
	sessionExchangeLabel seal.Label = "session exchange"
)

// Session is a key that one minion shares with one process of one bridge. It stands in for a request's signature and
// key agreement, which are most of what a small request costs.
//
// The bridge makes it, as every other bridge of the fleet could work out a key that the shim had made.
type Session struct{ key seal.Secret }

// SessionOf derives a minion's session from a secret that lives only in the bridge's process. So the bridge stores no
// session, and each ends with that process, with the minion's key, and with the fleet's.
func SessionOf(process seal.Secret, minion string, key seal.PublicKey, epoch uint32) Session {
	type holder struct {
		Minion string
		Key    seal.PublicKey
		Epoch  uint32
	}
	return Session{process.Derive(sessionLabel, pack.Encode(holder{minion, key, epoch}))}
}

// OpenSession returns the session in a Reply, to the holder of the key in the request's head.
func OpenSession(box seal.Box, sealed []byte) (Session, error) {
	key, err := box.Open(sessionLabel, sealed)
	if err != nil || len(key) != len(seal.Secret{}) {
		return Session{}, seal.ErrForged
	}
	return Session{seal.Secret(key)}, nil
}

func (s Session) sealTo(key seal.BoxKey) ([]byte, error) { return key.Seal(sessionLabel, s.key[:]) }

func (s Session) exchange(id ExchangeID) Exchange {
	return newExchange(id, s.key.Derive(sessionExchangeLabel, id[:]))
}

// SealRequest is the function of that name, in a session.
func (s Session) SealRequest(head RequestHead, body []byte) (Exchange, Sealed, error) {
	var id ExchangeID
	rand.Read(id[:])
	x := s.exchange(id)
	packed, body, err := x.sealBody(head, body)
	return x, Sealed{x.request.Seal(requestLabel, packed), body}, err
}

// OpenRequest is the function of that name, in a session.
func (s Session) OpenRequest(id ExchangeID, sealedHead []byte) (Exchange, RequestHead, error) {
	x := s.exchange(id)
	packed, err := x.request.Open(requestLabel, sealedHead)
	if err != nil {
		return Exchange{}, RequestHead{}, err
	}
	head, err := x.readHead(packed)
	return x, head, err
}
