package bus

import (
	"crypto/ecdsa"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

const (
	// SearchTime is how long a bridge listens for the minions that it has called.
	SearchTime = 6 * time.Second
	// MaxSearched keeps a Search within one message, whatever the ids.
	MaxSearched = 2000
)

// Searches carries the CA's Searches to a fleet's bridges. They answer at Vouches.
func Searches(fleet string) string { return guarded + "sg.search." + fleet }

// Search asks the bridges about minions that the gateways say are gone.
type Search struct {
	Nonce   string   `msgpack:"nonce"`
	Minions []string `msgpack:"minions"`
}

// Finding is a bridge's answer to a Search.
type Finding struct {
	Nonce  string `msgpack:"nonce"`
	Bridge string `msgpack:"bridge"`
	// HasCalled says that it has called them, and that an answer could have reached it.
	HasCalled bool `msgpack:"has_called"`
	// Heard is how long ago it last had a request from each, if it has had any.
	Heard map[string]time.Duration `msgpack:"heard"`
}

const findingLabel seal.Label = "finding"

// Sign packs the answer so that no other login can give it.
func (f Finding) Sign(key *ecdsa.PrivateKey) ([]byte, error) { return signAs(key, findingLabel, f) }

// OpenFinding verifies an answer against the keys of active members.
func OpenFinding(subject string, data []byte, keyOf func(identity.Name) seal.PublicKey) (Finding, error) {
	return openFrom(subject, data, findingLabel, keyOf, func(f Finding) string { return f.Bridge })
}
