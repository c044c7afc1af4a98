package admin

import "github.com/saltgate/saltgate/internal/protocol/caapi"

// The methods of the CA's API that a Console answers.
const (
	GetStatus   caapi.Method[caapi.InFleet, Status]              = "/v1/status"
	ListMinions caapi.Method[MinionsRequest, caapi.Page[Minion]] = "/v1/minions/list"
	ListJobs    caapi.Method[caapi.Query, caapi.Page[Job]]       = "/v1/jobs/list"
	GetJob      caapi.Method[JobRequest, Job]                    = "/v1/jobs/get"
	GetUsage    caapi.Method[caapi.InFleet, Usage]               = "/v1/fleets/usage"
	CancelJob   caapi.Method[JobRequest, caapi.None]             = "/v1/jobs/cancel"
)

// MinionsRequest asks who is connected.
type MinionsRequest struct {
	caapi.Query
	All bool `json:"all,omitempty" jsonschema:"Also those that were removed or have left."`
}

// JobRequest names a job.
type JobRequest struct {
	caapi.InFleet
	JID string `json:"jid"`
}
