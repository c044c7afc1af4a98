package bus

import (
	"crypto/ecdsa"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

// CANews tells a fleet's bridges that the CA has news for them. It says no more.
func CANews(fleet string) string { return guarded + "sg.chores." + fleet }

// Questions carries the CA's Questions to a fleet's bridges.
func Questions(fleet string) string { return guarded + "sg.question." + fleet }

// Vouches carries the answers to one Question.
func Vouches(fleet, nonce string) string {
	return guarded + "sg.vouch." + fleet + "." + record.Token(nonce)
}

// Question asks whether a master has accepted a minion's own key.
type Question struct {
	Nonce  string `msgpack:"nonce"`
	Minion string `msgpack:"minion"`
	Finger string `msgpack:"finger"`
}

// Vouch is a bridge's answer.
type Vouch struct {
	Question Question `msgpack:"question"`
	Bridge   string   `msgpack:"bridge"`
	Accepted bool     `msgpack:"accepted"`
}

const vouchLabel seal.Label = "vouch"

// Sign packs the answer so that no other login can give it.
func (v Vouch) Sign(key *ecdsa.PrivateKey) ([]byte, error) { return signAs(key, vouchLabel, v) }

// OpenVouch verifies an answer against the keys of active members.
func OpenVouch(subject string, data []byte, keyOf func(identity.Name) seal.PublicKey) (Vouch, error) {
	return openFrom(subject, data, vouchLabel, keyOf, func(v Vouch) string { return v.Bridge })
}
