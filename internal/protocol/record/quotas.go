package record

import (
	"cmp"
	"fmt"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
)

// Quota names one of a fleet's limits, as its flag and the metrics do.
type Quota string

// The quotas.
const (
	MinionsQuota     Quota = "minions"
	ConnectionsQuota Quota = "connections"
	EnrolmentsQuota  Quota = "enrolments-per-second"
	JobsQuota        Quota = "jobs-per-second"
	RequestsQuota    Quota = "requests-per-second"
	InFlightQuota    Quota = "in-flight-mib"
	StoredQuota      Quota = "stored-mib"
	MessagesQuota    Quota = "nats-messages-per-second"
)

// Burst is how much of a rate a fleet may use at once.
const Burst = 10 * time.Second

// Quotas is how much of each thing a fleet may use. 0 stands for the default.
type Quotas struct {
	Minions     int   `msgpack:"minions,omitempty" json:"minions,omitempty" jsonschema:"The active and the suspended ones."`
	Connections int   `msgpack:"connections,omitempty" json:"connections,omitempty" jsonschema:"Of shims, to all gateways."`
	Enrolments  int   `msgpack:"enrolments,omitempty" json:"enrolments_per_second,omitempty"`
	Jobs        int   `msgpack:"jobs,omitempty" json:"jobs_per_second,omitempty"`
	Requests    int   `msgpack:"requests,omitempty" json:"requests_per_second,omitempty" jsonschema:"Of its minions, at each gateway."`
	InFlight    int64 `msgpack:"in_flight,omitempty" json:"in_flight_bytes,omitempty" jsonschema:"Jobs that have not expired."`
	Stored      int64 `msgpack:"stored,omitempty" json:"stored_bytes,omitempty" jsonschema:"Grains, mine and verdicts."`
	Messages    int   `msgpack:"messages,omitempty" json:"nats_messages_per_second,omitempty" jsonschema:"That no minion has asked for."`
}

// Or returns q with each 0 replaced from other.
func (q Quotas) Or(other Quotas) Quotas {
	return Quotas{
		Minions:     cmp.Or(q.Minions, other.Minions),
		Connections: cmp.Or(q.Connections, other.Connections),
		Enrolments:  cmp.Or(q.Enrolments, other.Enrolments),
		Jobs:        cmp.Or(q.Jobs, other.Jobs),
		Requests:    cmp.Or(q.Requests, other.Requests),
		InFlight:    cmp.Or(q.InFlight, other.InFlight),
		Stored:      cmp.Or(q.Stored, other.Stored),
		Messages:    cmp.Or(q.Messages, other.Messages),
	}
}

// UsualMinions is the default quota of minions.
const UsualMinions = 100_000

// OrDefaults returns the limits that hold. Those of connections and stored bytes grow with that of minions.
func (q Quotas) OrDefaults() Quotas {
	const usualStored = 1536 << 20
	times := max(1, (q.Minions+UsualMinions-1)/UsualMinions)
	return q.Or(Quotas{
		Minions: UsualMinions, Connections: times * 120_000, Enrolments: 200, Jobs: 500, Requests: 20_000,
		InFlight: 1280 << 20, Stored: int64(times) * usualStored, Messages: 5000,
	})
}

// Exceeded returns the refusal of a fleet that has reached the quota.
func (q Quota) Exceeded(fleet string) error {
	hint := fmt.Sprintf("`saltgate ca fleet %s` shows what is used, and an admin raises the quota with --max-%s", fleet, q)
	return fault.OverQuota.New(hint, "the fleet %s has reached its quota %s", fleet, q)
}

// Refuser is Exceeded for a part that counts its refusals.
type Refuser func(fleet string, quota Quota) error
