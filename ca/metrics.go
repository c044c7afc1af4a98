package ca

import (
	"github.com/saltgate/saltgate/ca/internal/admission"
	"github.com/saltgate/saltgate/ca/internal/certs"
	"github.com/saltgate/saltgate/internal/base/disk"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/metrics"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

func measure(part metrics.Part, dir string, members *roster.Roster, certificates *certs.Service, pending *admission.Pending) {
	part.Gauge("signer_expiry_timestamp_seconds", "When the intermediate expires.", func() float64 {
		return metrics.Time(certificates.Issuer().Cert.NotAfter)
	})
	part.Gauge("disk_free_bytes", "Room on the disk of the CA and its embedded NATS.", func() float64 {
		free, _ := disk.Free(dir) // a disk that cannot be asked raises the alert too
		return float64(free)
	})
	part.Gauge("pending_requests", "Hosts that wait for a person to accept them.", func() (n float64) {
		for _, r := range pending.Waiting(caapi.Selector{}) {
			n += metrics.Bool(!r.Rejected)
		}
		return n
	})
	part.Gauges("minions", "Active minions on the roster.", "fleet", func() map[string]float64 {
		counts := map[string]float64{}
		for _, fleet := range members.Fleets() {
			counts[fleet] = float64(members.CountActive(fleet).Minions)
		}
		return counts
	})
	const overdue = "Active members whose certificate is in the last third of its life, or has expired."
	part.Gauges("certificates_overdue", overdue, "role", func() map[string]float64 {
		counts := map[string]float64{}
		for _, role := range []identity.Role{identity.Minion, identity.Gateway, identity.Bridge, identity.Admin} {
			counts[string(role)] = 0
		}
		for _, e := range certificates.Overdue() {
			counts[string(e.Role)]++
		}
		return counts
	})
}
