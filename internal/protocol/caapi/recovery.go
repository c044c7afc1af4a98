package caapi

import (
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
)

// After each start of the CA, gateways and bridges hand the CA's own records back to it. It may have been restored,
// so they need not be on its roster.
const (
	AskGap   Method[None, Gap]             = "/v1/gap"
	HandBack Method[HandBackRequest, None] = "/v1/hand-back"
)

// For admins.
const (
	Recovered    Method[None, Recovery]       = "/v1/recovered"
	Purge        Method[PurgeRequest, Purged] = "/v1/members/purge"
	FlushJournal Method[None, None]           = "/v1/flush-journal" // is refused while a backup would lack a change
)

// Time is the CA's clock. It is for anybody, and TLS shows that the answer is fresh.
const Time Method[None, time.Time] = "/v1/time"

// MaxHandBack bounds the records of one request.
const MaxHandBack = 500

// Gap is the time of which the CA may lack records.
type Gap struct {
	From time.Time `json:"from" msgpack:"from"` // its newest record before that
	To   time.Time `json:"to" msgpack:"to"`     // its start
}

// Contains reports whether the CA may lack what it did at that time. The hour is for a replica that lagged.
func (g Gap) Contains(t time.Time) bool { return t.After(g.From.Add(-time.Hour)) && t.Before(g.To) }

// HandBackRequest holds signed records of the roster.
type HandBackRequest struct {
	Records [][]byte `json:"records"`
	Last    bool     `json:"last,omitempty"` // the caller has no more
}

// Recovery is what a restored CA has learnt, and what it cannot know.
type Recovery struct {
	Gap                         // is zero if it has never been restored
	Reported    []identity.Name `json:"reported"`    // the gateways and bridges that have handed their records back
	Silent      []identity.Name `json:"silent"`      // those that have not
	Learnt      []Entry         `json:"learnt"`      // the members that have changed since the backup
	Unconfirmed []Entry         `json:"unconfirmed"` // minions that have only their own certificate to show
}

// PurgeRequest has the CA forget the members that match and are gone.
type PurgeRequest struct {
	Selector
	Revoked bool `json:"revoked,omitempty"` // also those that an admin has cut off
}

// Purged says how many members were forgotten, and how many still have a valid certificate.
type Purged struct {
	Forgotten int       `json:"forgotten"`
	Kept      int       `json:"kept"`
	KeptUntil time.Time `json:"kept_until,omitzero"` // when the last of those expires
}
