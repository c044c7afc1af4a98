// Package caapi is the CA's interface: JSON over HTTP/1.1 over TLS 1.3, one
// POST to a connection.
package caapi

import (
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

// Method is a path, with the types of its request and its response.
type Method[Req, Resp any] string

// For anybody, and through a gateway's relay for minions.
const (
	Enrol Method[EnrolRequest, Grant] = "/v1/enrol"
	Renew Method[RenewRequest, Grant] = "/v1/renew"
)

// For bridges.
const (
	SetBox  Method[BoxRequest, None]        = "/v1/box"
	Suspend Method[SuspendRequest, Outcome] = "/v1/suspend"
	// Reinstate undoes Suspend, for keys that salt-key has accepted again.
	Reinstate  Method[SuspendRequest, None] = "/v1/reinstate"
	SetProxies Method[ProxiesRequest, None] = "/v1/proxies"
)

// For admins.
const (
	NewToken    Method[TokenRequest, TokenResponse] = "/v1/token"
	RevokeToken Method[RevokeTokenRequest, None]    = "/v1/revoke-token" //nolint:gosec // a path
	Issue       Method[IssueRequest, Grant]         = "/v1/issue"
	List        Method[Selector, []Entry]           = "/v1/list"
	Revoke      Method[ChangeRequest, Entry]        = "/v1/revoke"
	Restore     Method[ChangeRequest, Entry]        = "/v1/restore"
	Fleets      Method[None, []Fleet]               = "/v1/fleets"
	SetFleet    Method[FleetRequest, Fleet]         = "/v1/fleet"
	Deletions   Method[None, []Deletion]            = "/v1/deletions"
	Decide      Method[Decision, Deletion]          = "/v1/decide"
	Audit       Method[AuditRequest, []AuditRecord] = "/v1/audit"

	ListExpiries Method[None, Expiries] = "/v1/expiries"
	FlushJournal Method[None, None]     = "/v1/flush-journal" // is refused while a backup would lack a change
)

// None is an empty request or response.
type None struct{}

// EnrolRequest spends a token. Asking again with the same key spends no more.
type EnrolRequest struct {
	Secret []byte        `json:"secret"`
	Role   identity.Role `json:"role"`
	ID     string        `json:"id"`
	CSR    []byte        `json:"csr"`
}

// RenewRequest renews the client's certificate, or changes its key if the CSR
// has another.
type RenewRequest struct {
	CSR []byte `json:"csr"`
}

// Grant is a certificate and what its holder needs besides.
type Grant struct {
	Chain     [][]byte           `json:"chain"`
	Addresses identity.Addresses `json:"addresses"`
	Enrolled  time.Time          `json:"enrolled"`
}

// BoxRequest names the key to which a bridge wants the fleet's secret sealed.
type BoxRequest struct {
	Box seal.BoxKey `json:"box"`
}

// MaxSuspend bounds the ids of one SuspendRequest.
const MaxSuspend = 2000

// SuspendRequest reports keys that salt-key removed on a bridge's master.
type SuspendRequest struct {
	IDs      []string `json:"ids"`
	Rejected []string `json:"rejected,omitempty"` // those of IDs that salt-key has rejected, and not deleted
}

// Outcome names the Deletion that the keys are part of, if they were many.
type Outcome struct {
	Deletion string `json:"deletion,omitempty"`
}

// MaxProxies bounds the ids of one deltaproxy.
const MaxProxies = 2000

// ProxiesRequest reports the ids that a master's pillar gives a deltaproxy.
type ProxiesRequest struct {
	Parent string   `json:"parent"`
	IDs    []string `json:"ids"`
}

// TokenRequest asks for a token. With no ID and no Pattern it admits any id.
type TokenRequest struct {
	identity.Name
	Pattern string        `json:"pattern,omitempty"`
	Uses    int           `json:"uses"`
	TTL     time.Duration `json:"ttl"`
	Replace bool          `json:"replace,omitempty"`

	Ephemeral time.Duration    `json:"ephemeral,omitempty"`
	Mandate   identity.Mandate `json:"mandate,omitempty"`
}

// TokenResponse holds a token as its user pastes it.
type TokenResponse struct {
	Token string `json:"token"`
}

// RevokeTokenRequest names a token by its secret or by its id.
type RevokeTokenRequest struct {
	Secret []byte `json:"secret,omitempty"`
	ID     string `json:"id,omitempty"`
}

// IssueRequest enrols a key on an admin's word.
type IssueRequest struct {
	identity.Name
	CSR     []byte   `json:"csr"`
	Hosts   []string `json:"hosts,omitempty"` // of a NATS server
	Replace bool     `json:"replace,omitempty"`

	Mandate   identity.Mandate `json:"mandate,omitempty"`
	Ephemeral time.Duration    `json:"ephemeral,omitempty"`
}

// Selector picks members. An empty field matches all.
type Selector = identity.Name

// ChangeRequest revokes or restores the one member that it selects.
type ChangeRequest struct {
	Selector
	Reason   string `json:"reason,omitempty"`
	HandBack bool   `json:"hand_back,omitempty"` // as if the minion had left
}

// Entry is a member as an admin sees it.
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

// FleetRequest changes a fleet. Zero values leave a setting as it is.
type FleetRequest struct {
	Fleet     string        `json:"fleet"`
	JobExpiry time.Duration `json:"job_expiry,omitempty"`
	URLs      []string      `json:"urls,omitempty"`
	ResetURLs bool          `json:"reset_urls,omitempty"`
	Rotate    bool          `json:"rotate,omitempty"`

	SpreadRequests *bool `json:"spread_requests,omitempty"`
	HistoryBytes   int64 `json:"history_bytes,omitempty"`
}

// Fleet is a fleet's settings and the state of its keys.
type Fleet struct {
	Name       string    `json:"name"`
	JobExpiry  float64   `json:"job_expiry_seconds"`
	URLs       []string  `json:"urls"`
	FleetEpoch uint32    `json:"fleet_epoch"`
	JobEpoch   uint32    `json:"job_epoch"`
	Rotated    time.Time `json:"rotated"`
	Expires    time.Time `json:"manifest_expires"`

	SpreadRequests bool  `json:"spread_requests"`
	HistoryBytes   int64 `json:"history_bytes"`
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
	ID      string `json:"id"`
	Confirm bool   `json:"confirm"`
}

// AuditRequest asks for the newest records.
type AuditRequest struct {
	ID    string `json:"id,omitempty"`
	Limit int    `json:"limit"`
}

// AuditRecord is one thing that the CA did or refused.
type AuditRecord struct {
	Time   time.Time     `json:"time" msgpack:"time"`
	Action string        `json:"action" msgpack:"action"`
	Name   identity.Name `json:"name,omitzero" msgpack:"name"`
	By     string        `json:"by,omitempty" msgpack:"by"`
	From   string        `json:"from,omitempty" msgpack:"from"`
	Serial string        `json:"serial,omitempty" msgpack:"serial"`
	Detail string        `json:"detail,omitempty" msgpack:"detail"`
}

// Problem is the body of any response but 200. A status below 500, other than
// 429, is a refusal that trying again will not change.
type Problem struct {
	Error string `json:"error"`
	Hint  string `json:"hint,omitempty"`
	// Waiting says that nothing is wrong, but a notice or a person has yet to come.
	Waiting bool `json:"waiting,omitempty"`
	// Removed says that the caller was taken off the roster as gone.
	Removed bool `json:"removed,omitempty"`
}
