package caapi

import (
	"encoding/json"

	"github.com/saltgate/saltgate/internal/protocol/record"
)

// SharingKeys gives a bridge the keys to all of its fleet's history.
const SharingKeys Method[None, record.SharingKeys] = "/v1/sharing-keys"

// JobResults is what a fleet's history has of a job.
type JobResults struct {
	Function json.RawMessage `json:"function,omitempty"` // a name, or a list of names
	Results  []Result        `json:"results,omitempty"`
}

// Result is one minion's return, or a runner's.
type Result struct {
	ID       string          `json:"id"`
	Retcode  *int64          `json:"retcode,omitempty"`
	Return   json.RawMessage `json:"return,omitempty"`
	TooLarge bool            `json:"too_large,omitempty"` // for this answer
}
