package caapi

import (
	"time"

	"github.com/saltgate/saltgate/internal/protocol/record"
)

// For people: fleets.
const (
	Fleets       Method[Query, Page[Fleet]]  = "/v1/fleets/list"
	CreateFleet  Method[InFleet, Fleet]      = "/v1/fleets/create"
	SetFleet     Method[FleetRequest, Fleet] = "/v1/fleets/set"
	SuspendFleet Method[InFleet, Fleet]      = "/v1/fleets/suspend"
	ResumeFleet  Method[InFleet, Fleet]      = "/v1/fleets/resume"
	DeleteFleet  Method[InFleet, Fleet]      = "/v1/fleets/delete"
)

// FleetRequest changes a fleet. Zero values leave a setting as it is.
type FleetRequest struct {
	Fleet     string   `json:"fleet"`
	JobExpiry Seconds  `json:"job_expiry_seconds,omitempty"`
	URLs      []string `json:"urls,omitempty"`
	ResetURLs bool     `json:"reset_urls,omitempty"`
	Rotate    bool     `json:"rotate,omitempty"`

	SpreadRequests *bool         `json:"spread_requests,omitempty"`
	HistoryBytes   int64         `json:"history_bytes,omitempty"`
	Quotas         record.Quotas `json:"quotas,omitzero" jsonschema:"Those that are left out stay as they are."`
}

// FleetState is a fleet's standing.
type FleetState string

// The states.
const (
	FleetActive    FleetState = "active"
	FleetSuspended FleetState = "suspended"
	FleetDeleting  FleetState = "deleting" // it is cut off, and its data is being erased
	FleetDeleted   FleetState = "deleted"  // its name is kept until its certificates have expired
)

// Fleet is a fleet's settings and the state of its keys.
type Fleet struct {
	Name       string    `json:"name"`
	JobExpiry  float64   `json:"job_expiry_seconds"`
	URLs       []string  `json:"urls"`
	FleetEpoch uint32    `json:"fleet_epoch"`
	JobEpoch   uint32    `json:"job_epoch"`
	Rotated    time.Time `json:"rotated"`
	Expires    time.Time `json:"manifest_expires"`

	SpreadRequests bool          `json:"spread_requests"`
	HistoryBytes   int64         `json:"history_bytes"`
	Quotas         record.Quotas `json:"quotas"`
	ShutOut        bool          `json:"shut_out,omitempty" jsonschema:"NATS refuses its bridges for a minute, as they have flooded it."`

	State   FleetState `json:"state" jsonschema:"active, suspended, deleting or deleted"`
	Created time.Time  `json:"created,omitzero"`
	Minions int        `json:"minions" jsonschema:"The active ones."`
	Bridges int        `json:"bridges" jsonschema:"The active ones."`
}
