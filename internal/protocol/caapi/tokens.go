package caapi

import (
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
)

// For people: tokens.
//
//nolint:gosec // they are paths
const (
	NewToken    Method[TokenRequest, TokenResponse] = "/v1/tokens/create"
	ListTokens  Method[Query, Page[Token]]          = "/v1/tokens/list"
	RevokeToken Method[RevokeTokenRequest, None]    = "/v1/tokens/revoke"
)

// TokenRequest asks for a token. With no ID and no Pattern it admits any id.
type TokenRequest struct {
	identity.Name
	Pattern string  `json:"pattern,omitempty" jsonschema:"A glob that the id must match."`
	Uses    int     `json:"uses"`
	TTL     Seconds `json:"ttl_seconds"`
	Replace bool    `json:"replace,omitempty" jsonschema:"Lets it take over an id that is enrolled."`

	Ephemeral Seconds          `json:"ephemeral_seconds,omitempty" jsonschema:"A holder is removed once it has been gone for this long."`
	Mandate   identity.Mandate `json:"mandate,omitempty"`

	WithShims bool `json:"with_shims,omitempty" jsonschema:"Also lists the shims, which the gateways then serve until the token expires."`
}

// Scope implements Scoped.
func (r *TokenRequest) Scope() *string { return &r.Fleet }

// TokenResponse holds a token as its user pastes it.
type TokenResponse struct {
	Token string `json:"token" jsonschema:"The secret. It is not shown again."`
	ID    string `json:"id"`
	// NewFleet is set if the fleet has begun with this token. NearestFleet is then the one that may have been meant.
	NewFleet     string `json:"new_fleet,omitempty"`
	NearestFleet string `json:"nearest_fleet,omitempty"`

	Shims []Shim `json:"shims,omitempty"`
}

// GetShim is for gateways. It takes a SHA-256, and returns nothing if this replica has no such program.
const GetShim Method[string, []byte] = "/v1/shim"

// Shim is the program saltgate-shim, for one system.
type Shim struct {
	OS     string `json:"os" jsonschema:"linux, darwin or windows."`
	Arch   string `json:"arch" jsonschema:"amd64 or arm64."`
	SHA256 string `json:"sha256" jsonschema:"The gateways serve it at /v1/shim/ and this."`
	Size   int64  `json:"size"`
}

// Token is a token that can still be used, without its secret.
type Token struct {
	ID      string        `json:"id"`
	For     identity.Name `json:"for"`
	Pattern string        `json:"pattern,omitempty"`
	Uses    int           `json:"uses"`
	Used    int           `json:"used"`
	Made    time.Time     `json:"made"`
	Expires time.Time     `json:"expires"`
	Maker   identity.Name `json:"maker"`
	Replace bool          `json:"replace,omitempty"`

	Mandate identity.Mandate `json:"mandate,omitempty"`
}

// RevokeTokenRequest names a token by its secret or by its id.
type RevokeTokenRequest struct {
	InFleet
	Secret []byte `json:"secret,omitempty"`
	ID     string `json:"id,omitempty"`
}
