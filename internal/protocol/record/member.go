package record

import (
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

// State is a member's standing. Only Active admits.
type State string

// The states.
const (
	Active    State = "active"
	Suspended State = "suspended" // `ca restore` undoes it
	Revoked   State = "revoked"
)

// Suspension says why a member is suspended. It is empty in the entries of the first release.
type Suspension string

// The suspensions. A master's auto_accept ends only the first.
const (
	Deleted     Suspension = "deleted"     // by salt-key -d
	Rejected    Suspension = "rejected"    // by salt-key -r
	Unconfirmed Suspension = "unconfirmed" // a restored CA has only the member's own certificate to go by
)

// Member is one entry of the roster.
type Member struct {
	Name    identity.Name  `msgpack:"name"`
	Key     seal.PublicKey `msgpack:"key"`
	State   State          `msgpack:"state"`
	Changed time.Time      `msgpack:"changed"` // when State was last set
	Reason  string         `msgpack:"reason,omitempty"`

	Suspension Suspension `msgpack:"suspension,omitempty"`

	Enrolled time.Time      `msgpack:"enrolled"`
	Token    string         `msgpack:"token,omitempty"`   // id of the token that it enrolled with
	OldKey   seal.PublicKey `msgpack:"old_key,omitempty"` // lets a change of key be asked for twice
	Cuts     int            `msgpack:"cuts,omitempty"`    // how often a key under this name lost its standing
	LastCut  time.Time      `msgpack:"last_cut,omitempty"`
	Barred   time.Time      `msgpack:"barred,omitempty"` // when an admin last revoked this name; no earlier token is good for it
	Box      seal.BoxKey    `msgpack:"box,omitempty"`    // a bridge's, for the fleet's secret

	Mandate identity.Mandate `msgpack:"mandate,omitempty"` // as in its certificate; fixed for a key
	// Parent is the id of the deltaproxy that speaks for this minion, which then has no key.
	Parent string `msgpack:"parent,omitempty"`

	Origin    Origin        `msgpack:"origin"`
	Ephemeral time.Duration `msgpack:"ephemeral,omitempty"` // how long it may be gone
	Trial     time.Time     `msgpack:"trial,omitempty"`     // when its adoption lapses; zero once settled
	Exit      Exit          `msgpack:"exit,omitempty"`
	Leaving   bool          `msgpack:"leaving,omitempty"` // the autoscaler waits for this bridge to finish
}

// Exit says how a revoked member went. It is empty if an admin cut it off.
type Exit string

// The exits. After either, a rule may admit the id again.
const (
	Removed Exit = "removed" // terminated, or gone for too long
	Left    Exit = "left"    // masters hand an adopted minion its own key back
)

// Way is how a member came to be enrolled.
type Way string

// The ways.
const (
	ByToken  Way = "token"
	ByAdmin  Way = "admin"
	ByAWS    Way = "aws"
	ByJWT    Way = "jwt"
	Accepted Way = "accepted"
	Adopted  Way = "adopted"
	ByProxy  Way = "deltaproxy"
	// ByCertificate is a restored CA's entry for a member that its backup lacks.
	ByCertificate Way = "certificate"
)

// Origin is what a member showed when it enrolled.
type Origin struct {
	By       Way       `json:"by" msgpack:"by"`
	Account  string    `json:"account,omitempty" msgpack:"account,omitempty"`
	Group    string    `json:"group,omitempty" msgpack:"group,omitempty"`
	Instance string    `json:"instance,omitempty" msgpack:"instance,omitempty"`
	Issuer   string    `json:"issuer,omitempty" msgpack:"issuer,omitempty"`
	Subject  string    `json:"subject,omitempty" msgpack:"subject,omitempty"`
	Issued   time.Time `json:"issued,omitzero" msgpack:"issued,omitempty"`
	Finger   string    `json:"fingerprint,omitempty" msgpack:"finger,omitempty"` // of the minion's own key
}

// CountCut notes that the key under m's name loses its standing now.
func (m *Member) CountCut() {
	m.Cuts++
	m.LastCut = time.Now()
}

// Lapsed reports whether m is an adoption that was not settled in time.
func (m Member) Lapsed() bool { return !m.Trial.IsZero() && time.Now().After(m.Trial) }

// MemberKey is the key of name's entry. It starts with the fleet, so that NATS
// can confine a bridge to its own.
func MemberKey(name identity.Name) string {
	return "roster." + name.Fleet + "." + string(name.Role) + "." + Token(name.ID)
}

// Admit reports why the holder of key may not act as name, given name's entry.
// The zero Member is the entry of one who is not on the roster.
func (m Member) Admit(name identity.Name, key seal.PublicKey) error {
	const enrolAgain = "empty its directory and enrol it with a new token"
	switch {
	case m.Name != name:
		return fault.NotOnRoster.New(enrolAgain, "%s is not on the roster", name)
	case !m.Key.Equal(key):
		return fault.NotOnRoster.New(enrolAgain+" under an id of its own", "%s is on the roster with another key", name)
	case m.State == Suspended:
		return fault.Suspended.New("`salt-key -a` or `saltgate ca restore` lets it back", "%s is suspended: %s", name, m.Reason)
	case m.State != Active && m.Exit != "":
		return fault.Revoked.New(
			"empty its directory and join again; an EC2 instance needs a token for that",
			"%s was removed at %s: %s",
			name, fault.Time(m.Changed), m.Reason,
		)
	case m.State != Active:
		return fault.Revoked.New(enrolAgain, "%s was revoked at %s", name, fault.Time(m.Changed))
	}
	return nil
}
