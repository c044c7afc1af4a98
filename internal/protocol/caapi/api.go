// Package caapi is the CA's interface: JSON over HTTP/1.1 over TLS 1.3, one
// POST to a connection.
package caapi

import (
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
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
	Login     string             `json:"login,omitempty"` // a service's or an admin's secret for a NATS cluster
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
