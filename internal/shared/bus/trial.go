package bus

import (
	"crypto/ecdsa"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

const (
	// TrialTime is how long a bridge waits for a doctor's job. It leaves an operator's call time to end within a gateway's limit.
	TrialTime = 10 * time.Second
	// MaxTried bounds the minions of one Trial.
	MaxTried = 5
)

// Trials carries the CA's Trials to a fleet's bridges. They answer at Vouches.
func Trials(fleet string) string { return guarded + "sg.trial." + fleet }

// Trial asks bridges to have their masters publish a doctor's job. The CA signs it, so that NATS cannot start one.
type Trial struct {
	Nonce   string    `msgpack:"nonce"`
	Made    time.Time `msgpack:"made"`
	Boots   []string  `msgpack:"boots"` // of the bridges that it is for
	Minions []string  `msgpack:"minions"`
}

func trialKey(fleet string) string { return "trial." + fleet }

// Sign packs the trial for one fleet.
func (t Trial) Sign(fleet string, by record.Signer) ([]byte, error) {
	return record.Record[Trial]{Key: trialKey(fleet), Value: t}.Sign(by)
}

// OpenTrial verifies that the CA has made data for the fleet.
func OpenTrial(trust *identity.Trust, fleet string, data []byte) (Trial, error) {
	signed, err := record.Open[Trial](trust, trialKey(fleet), data)
	return signed.Value, err
}

// TrialResult says how long after its start a bridge's trial had passed each hop. A hop that it did not pass has no time.
type TrialResult struct {
	Nonce  string `msgpack:"nonce"`
	Bridge string `msgpack:"bridge"`
	JID    string `msgpack:"jid"`

	Refusal *wire.Reason  `msgpack:"refusal,omitempty"` // of the master, or of a quota
	Refused time.Duration `msgpack:"refused,omitempty"`
	Heard   time.Duration `msgpack:"heard,omitempty"` // by the bridge, from the master's publisher
	Queued  time.Duration `msgpack:"queued,omitempty"`
	Minions []TriedMinion `msgpack:"minions"`
}

// TriedMinion is one minion's part in a TrialResult.
type TriedMinion struct {
	ID       string        `msgpack:"id"`
	Answered time.Duration `msgpack:"answered,omitempty"` // its return has come to the bridge
	Shown    time.Duration `msgpack:"shown,omitempty"`    // and is on the master's event bus
	Retcode  int64         `msgpack:"retcode,omitempty"`
}

const trialResultLabel seal.Label = "trial result"

// Sign packs the result so that no other login can give it.
func (r TrialResult) Sign(key *ecdsa.PrivateKey) ([]byte, error) {
	return signAs(key, trialResultLabel, r)
}

// OpenTrialResult verifies a result against the keys of active members.
func OpenTrialResult(subject string, data []byte, keyOf func(identity.Name) seal.PublicKey) (TrialResult, error) {
	return openFrom(subject, data, trialResultLabel, keyOf, func(r TrialResult) string { return r.Bridge })
}
