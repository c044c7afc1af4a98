package caapi

import (
	"crypto/rsa"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/salt"
)

// For joining with no token: anybody may call them.
const (
	NewChallenge Method[None, Challenge]    = "/v1/challenge"
	Join         Method[JoinRequest, Grant] = "/v1/join"
)

// For minions.
const (
	Settle Method[None, None]                  = "/v1/settle" // ends an adoption's trial
	Leave  Method[LeaveRequest, LeaveResponse] = "/v1/leave"
	// ProveKey shows that the caller holds a salt-minion's own key, so that bridges may replace it on their masters.
	ProveKey Method[MinionProof, None] = "/v1/prove-key"
)

// For bridges.
const (
	Requests      Method[None, []Request]      = "/v1/requests"
	AnswerRequest Method[Answer, Entry]        = "/v1/answer"
	Events        Method[EventsRequest, Batch] = "/v1/events"
)

// Pending and Rejected are the states of an Entry that is only a Request.
const (
	Pending  record.State = "pending"
	Rejected record.State = "rejected"
)

// Challenge makes a proof fresh. It is good for a few minutes, at any replica.
type Challenge struct {
	Nonce []byte `json:"nonce"`
	STS   string `json:"sts,omitempty"` // the endpoint to sign for, if not the region's
}

// Binding is what a proof signs: the challenge, and the key that it asks to enrol.
func Binding(nonce []byte, key seal.PublicKey) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%x %x", nonce, []byte(key))))
}

// OwnKeyBinding is what the proof of ProveKey signs. It needs no challenge, as only the holder of key can send it.
func OwnKeyBinding(key seal.PublicKey) string { return "own key " + Binding(nil, key) }

// JoinRequest has one kind of proof. Asking again with the same key is harmless.
type JoinRequest struct {
	Role  identity.Role `json:"role"`
	CSR   []byte        `json:"csr"`
	Nonce []byte        `json:"nonce,omitempty"`

	AWS    *AWSProof    `json:"aws,omitempty"`
	JWT    string       `json:"jwt,omitempty"`
	Minion *MinionProof `json:"minion,omitempty"`
}

// AWSProof is an instance identity document.
type AWSProof struct {
	Document  []byte `json:"document"`
	Signature []byte `json:"signature"`
	STS       string `json:"sts,omitempty"` // a signed query, from a gateway or bridge
}

// MinionProof shows that the caller holds a salt-minion's own key.
type MinionProof struct {
	Fleet  string        `json:"fleet"`
	ID     string        `json:"id"`
	Trial  time.Duration `json:"trial,omitempty"` // asks for adoption, and not for a person's decision
	DryRun bool          `json:"dry_run,omitempty"`
	Key    string        `json:"key"`
	Sig    []byte        `json:"sig"`
}

const minionLabel seal.Label = "minion's key"

func (p *MinionProof) signed(binding string) []byte {
	return fmt.Appendf(nil, "%s %q %q %d %t", binding, p.Fleet, p.ID, p.Trial, p.DryRun)
}

// Sign fills in Key and Sig.
func (p *MinionProof) Sign(key *rsa.PrivateKey, binding string) (err error) {
	p.Key = string(salt.PublicPEM(&key.PublicKey))
	p.Sig, err = seal.SignRSA(key, minionLabel, p.signed(binding))
	return err
}

// Verify returns the key that signed.
func (p *MinionProof) Verify(binding string) (*rsa.PublicKey, error) {
	key, err := salt.ParsePublicKey([]byte(p.Key))
	if err != nil {
		return nil, err
	}
	return key, seal.VerifyRSA(key, minionLabel, p.signed(binding), p.Sig)
}

// LeaveRequest is of a minion that leaves.
type LeaveRequest struct {
	// Refund gives its token the use back, as the host could not be set up.
	Refund bool `json:"refund,omitempty"`
}

// LeaveResponse answers a minion that leaves.
type LeaveResponse struct {
	HandedBack bool `json:"handed_back"` // a master has the minion's own key again
}

// Request is a minion's request to be accepted.
type Request struct {
	Name     identity.Name  `json:"name" msgpack:"name"`
	Key      seal.PublicKey `json:"key" msgpack:"key"`
	SaltKey  string         `json:"salt_key" msgpack:"salt_key"`
	Finger   string         `json:"fingerprint" msgpack:"finger"` // of SaltKey
	From     string         `json:"from" msgpack:"from"`
	Asked    time.Time      `json:"asked" msgpack:"asked"`
	Expires  time.Time      `json:"expires" msgpack:"expires"`
	Rejected bool           `json:"rejected,omitempty" msgpack:"rejected,omitempty"`
}

// Verdict is what becomes of a Request.
type Verdict string

// The verdicts.
const (
	Accept Verdict = "accept"
	Reject Verdict = "reject"
	Drop   Verdict = "drop"
)

// Answer decides the one Request that it selects.
type Answer struct {
	InFleet
	ID      string  `json:"id"`
	Finger  string  `json:"fingerprint,omitempty"`
	Verdict Verdict `json:"verdict" jsonschema:"accept, reject or drop"`
}

// MaxEvents bounds a Batch.
const MaxEvents = 100

// Event is an enrolment or a removal of which no master has been told.
type Event struct {
	ID       string        `json:"id"`
	Enrolled time.Time     `json:"enrolled"`
	Removed  bool          `json:"removed,omitempty"`
	Reason   string        `json:"reason,omitempty"`
	Origin   record.Origin `json:"origin"`
}

// EventsRequest reports the last Batch as fired, and asks for the next.
type EventsRequest struct {
	Fired []Event `json:"fired,omitempty"`
	Done  bool    `json:"done,omitempty"` // it wants no more
}

// Batch is events that only the caller has been given.
type Batch struct {
	Events []Event `json:"events,omitempty"`
	Busy   bool    `json:"busy,omitempty"` // another bridge has some, and may yet fail
}
