package message

import (
	"crypto/ecdsa"
	"errors"
	"slices"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

const factsLabel seal.Label = "facts"

// Topic is a kind of thing that each master must know of each minion.
type Topic string

// The topics.
const (
	Grains Topic = "grains" // the load is a _pillar request, which is how a master learns them
	Mine   Topic = "mine"   // the load is a _mine request that replaces all

	Resources Topic = "resources" // the load is a _register_resources request
)

// MaxFacts bounds what one minion says on one topic.
const MaxFacts = 32 << 20

// Topics returns them all, the most urgent first.
func Topics() []Topic { return []Topic{Mine, Grains, Resources} }

// Facts is all that a minion has said on one topic. The shim signs it, so it
// stays credible after the bridge that stored it is gone.
type Facts struct {
	Minion  identity.Name `msgpack:"minion"`
	Topic   Topic         `msgpack:"topic"`
	Version uint64        `msgpack:"version"`
	Load    []byte        `msgpack:"load"`
	// Changed is the Version at which each function of a mine was last set. One that is missing counts as set now.
	Changed map[string]uint64 `msgpack:"changed,omitempty"`
}

// SignedFacts is the body of a KindFacts request.
type SignedFacts []byte

// Sign returns f as it is sent.
func (f Facts) Sign(key *ecdsa.PrivateKey) (SignedFacts, error) {
	packed := pack.Encode(f)
	sig, err := seal.Sign(key, factsLabel, packed)
	return pack.Encode(signedHead{packed, sig}), err
}

// Minion returns whom the facts claim to be of.
func (s SignedFacts) Minion() identity.Name {
	signed, _ := pack.Decode[signedHead](s) // Verify says what is wrong
	f, _ := pack.Decode[Facts](signed.Head)
	return f.Minion
}

// Verify returns the facts if minion, who holds key, signed them.
func (s SignedFacts) Verify(minion identity.Name, key seal.PublicKey) (Facts, error) {
	signed, err := pack.Decode[signedHead](s)
	if err == nil {
		err = key.Verify(factsLabel, signed.Head, signed.Sig)
	}
	if err != nil {
		return Facts{}, err
	}
	f, err := pack.Decode[Facts](signed.Head)
	if err == nil && (f.Minion != minion || !slices.Contains(Topics(), f.Topic)) {
		err = errors.New("the facts are of another minion, or on an unknown topic")
	}
	return f, err
}

// Seal encrypts the facts for storage, under one of the fleet's secrets.
func (s SignedFacts) Seal(fleet seal.Secret) ([]byte, error) {
	return SealBody(fleet.Derive(factsLabel, nil).Key(), factsLabel, s)
}

// OpenFacts reverses Seal.
func OpenFacts(sealed []byte, fleet seal.Secret) (SignedFacts, error) {
	return OpenBody(fleet.Derive(factsLabel, nil).Key(), factsLabel, sealed)
}
