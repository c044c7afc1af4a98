package admin

import (
	"github.com/saltgate/saltgate/internal/base/doctor"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/shared/health"
)

// The methods of the CA's API that a Watch answers.
const (
	GetStatus    caapi.Method[caapi.InFleet, Status]              = "/v1/status"
	ListMinions  caapi.Method[MinionsRequest, caapi.Page[Minion]] = "/v1/minions/list"
	ListJobs     caapi.Method[JobsRequest, caapi.Page[Job]]       = "/v1/jobs/list"
	GetJob       caapi.Method[ResultsRequest, Job]                = "/v1/jobs/get"
	GetUsage     caapi.Method[caapi.InFleet, Usage]               = "/v1/fleets/usage"
	CancelJob    caapi.Method[JobRequest, caapi.None]             = "/v1/jobs/cancel"
	ReadEvents   caapi.Method[EventsRequest, Events]              = "/v1/events/read"
	TryJob       caapi.Method[TrialRequest, Trial]                = "/v1/doctor/try"
	CompareFiles caapi.Method[caapi.InFleet, caapi.None]          = "/v1/doctor/files"
)

// MinionsRequest asks who is connected.
type MinionsRequest struct {
	caapi.Query
	All bool   `json:"all,omitempty" jsonschema:"Also those that were removed or have left."`
	ID  string `json:"id,omitempty" jsonschema:"Only the minion with this id."`
}

// JobRequest names a job.
type JobRequest struct {
	caapi.InFleet
	JID string `json:"jid"`
}

// ResultsRequest asks for a job's verdicts and returns.
type ResultsRequest struct {
	JobRequest
	Minions []string `json:"minions,omitempty" jsonschema:"Only these, and at most 1,000."`
	For     string   `json:"for,omitempty" jsonschema:"Whom the caller shows them to, for the audit log."`
}

// TrialRequest asks each master of one fleet to run a doctor's job.
type TrialRequest struct {
	caapi.InFleet
	Minion string `json:"minion,omitempty" jsonschema:"If it is left out, one is chosen at each of up to five gateways."`
}

// Trial is what became of those jobs.
type Trial struct {
	Attempts []Attempt `json:"attempts"`
}

// Attempt is the way of one master's job to one minion, and back.
type Attempt struct {
	Master  string        `json:"master"`
	Minion  string        `json:"minion"`
	Gateway string        `json:"gateway,omitempty"`
	JID     string        `json:"jid,omitempty"`
	Hops    []doctor.Hop  `json:"hops" jsonschema:"If it has failed, the last is the one that did."`
	Health  health.Health `json:"health"`
}
