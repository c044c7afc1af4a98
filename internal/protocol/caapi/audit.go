package caapi

import (
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
)

// For people: the audit log.
const (
	Audit         Method[AuditRequest, Page[AuditRecord]] = "/v1/audit/newest"
	ExportAudit   Method[Query, Page[AuditRecord]]        = "/v1/audit/list"
	WriteOffAudit Method[None, None]                      = "/v1/audit/write-off"
)

// The actions of the records that stand for what NATS has wrong.
const (
	AuditForged  = "forged"
	AuditMissing = "missing"
)

// AuditRequest asks for the newest records.
type AuditRequest struct {
	InFleet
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

	// Run names one run of one replica, and Number counts its records of this kind. A refusal has neither.
	// They are not shown, as the numbers would tell one fleet of the others.
	Run    string `json:"-" msgpack:"run,omitempty"`
	Number uint64 `json:"-" msgpack:"number,omitempty"`
}
