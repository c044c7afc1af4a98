package message

import (
	"crypto/rand"
	"encoding/binary"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

const (
	sessionLabel         seal.Label = "session"
	sessionExchangeLabel seal.Label = "session exchange"
)

// Session is a key that one process of a shim shares with one process of a bridge. It stands in for a request's
// signature and key agreement.
//
// The bridge makes it, as every other bridge of the fleet could work out a key that the shim had made.
type Session struct {
	key seal.Secret
	box seal.BoxKey
}

// Holder is who a session belongs to. Each field goes into its key.
type Holder struct {
	Minion string
	Key    seal.PublicKey
	Epoch  uint32 // of the fleet's key

	// Box is new with each request for a session. So somebody who signs with a copy of Key gets a session of their own, and cannot
	// read or answer the real shim's requests.
	Box seal.BoxKey
}

// SessionOf derives a session from a secret that lives only in the bridge's process. So the bridge stores no
// session, and each ends with that process, with the minion's key, and with the fleet's.
func SessionOf(process seal.Secret, holder Holder) Session {
	return Session{process.Derive(sessionLabel, pack.Encode(holder)), holder.Box}
}

// OpenSession returns the session in a Reply, to the holder of the box in the request's head.
func OpenSession(box seal.Box, sealed []byte) (Session, error) {
	key, err := box.Open(sessionLabel, sealed)
	if err != nil || len(key) != len(seal.Secret{}) {
		return Session{}, seal.ErrForged
	}
	return Session{seal.Secret(key), box.Public()}, nil
}

// Box goes with the first piece of each request, so that the bridge can derive the session again.
func (s Session) Box() seal.BoxKey { return s.box }

// grant seals the key to the box from which it was derived, and so to no other.
func (s Session) grant() ([]byte, error) { return s.box.Seal(sessionLabel, s.key[:]) }

func (s Session) exchange(id ExchangeID) Exchange {
	return newExchange(id, s.key.Derive(sessionExchangeLabel, id[:]))
}

// SealRequest is the function of that name, in a session.
func (s Session) SealRequest(head RequestHead, body []byte) (Exchange, Sealed, error) {
	var id ExchangeID
	binary.BigEndian.PutUint64(id[:], head.Counter) // as two clones of a host may draw the same random bytes
	rand.Read(id[8:])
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
