package caapi

import (
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// For people: who is on the roster.
const (
	List          Method[ListRequest, Page[Entry]] = "/v1/members/list"
	Issue         Method[IssueRequest, Grant]      = "/v1/members/issue"
	Revoke        Method[ChangeRequest, Entry]     = "/v1/members/revoke"
	Restore       Method[ChangeRequest, Entry]     = "/v1/members/restore"
	DecideRequest Method[Answer, Entry]            = "/v1/members/decide"
	ListExpiries  Method[InFleet, Expiries]        = "/v1/members/expiries"

	Deletions Method[Query, Page[Deletion]] = "/v1/deletions/list"
	Decide    Method[Decision, Deletion]    = "/v1/deletions/decide"
)

// IssueRequest enrols a key on an admin's word.
type IssueRequest struct {
	identity.Name
	CSR     []byte   `json:"csr"`
	Hosts   []string `json:"hosts,omitempty"` // of a NATS server
	Replace bool     `json:"replace,omitempty"`

	Mandate   identity.Mandate `json:"mandate,omitempty"`
	Ephemeral Seconds          `json:"ephemeral_seconds,omitempty"`
}

// Selector picks members. An empty field matches all.
type Selector = identity.Name

// ChangeRequest revokes or restores the one member that it selects.
type ChangeRequest struct {
	Selector
	Reason   string `json:"reason,omitempty"`
	HandBack bool   `json:"hand_back,omitempty"` // as if the minion had left
}

// Scope implements Scoped.
func (r *ChangeRequest) Scope() *string { return &r.Fleet }

// ListRequest asks for the members that match, and the requests to become one.
type ListRequest struct {
	Selector
	Paging
}

// Scope implements Scoped.
func (r *ListRequest) Scope() *string { return &r.Fleet }

// Entry is a member as a person sees it.
type Entry struct {
	identity.Name
	State    record.State `json:"state"`
	Reason   string       `json:"reason,omitempty"`
	Changed  time.Time    `json:"changed"`
	Enrolled time.Time    `json:"enrolled"`
	Key      string       `json:"key_sha256"`
	Token    string       `json:"token_id,omitempty"`
	Serial   string       `json:"serial,omitempty"`
	Expires  time.Time    `json:"expires,omitzero"`

	Suspension record.Suspension `json:"suspension,omitempty"`

	Mandate identity.Mandate `json:"mandate,omitempty"`
	Parent  string           `json:"parent,omitempty"`
	record.Origin
	Ephemeral float64     `json:"ephemeral_seconds,omitempty"`
	Trial     time.Time   `json:"trial_ends,omitzero"`
	Exit      record.Exit `json:"exit,omitempty"`
	From      string      `json:"from,omitempty"` // of a Request
}

// MaxExpiries bounds Expiries.First.
const MaxExpiries = 20

// Expiries is the certificates that need a person's look.
type Expiries struct {
	Signer  time.Time `json:"signer"`
	Overdue int       `json:"overdue"` // members in the last third of their certificate's life, or past it
	First   []Entry   `json:"first"`   // of those to expire
}

// Deletion is a mass deletion by salt-key. Its minions are cut off, and it can still be undone in one step.
type Deletion struct {
	ID      string    `json:"id" msgpack:"id"`
	Fleet   string    `json:"fleet" msgpack:"fleet"`
	Bridge  string    `json:"bridge" msgpack:"bridge"`
	Time    time.Time `json:"time" msgpack:"time"`
	Minions []string  `json:"minions" msgpack:"minions"`
}

// Decision makes a Deletion final, or undoes it.
type Decision struct {
	InFleet
	ID      string `json:"id"`
	Confirm bool   `json:"confirm"`
}
