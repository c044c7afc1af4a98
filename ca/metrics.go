package ca

import (
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/metrics"
)

func (s *server) measure() {
	part := s.Metrics.Part("ca")
	part.Basics(func() bool { return s.serving.Load() && s.conn.IsConnected() }, s.self.Load, s.tally)
	s.actions = metrics.Counters(part, "actions_total", "Audit records, by their action.", "action", "issue", "renew", "refuse", "revoke")
	part.Gauge("signer_expiry_timestamp_seconds", "When the intermediate expires.", func() float64 { return metrics.Time(s.issuer.Load().Cert.NotAfter) })
	part.Gauge("pending_requests", "Hosts that wait for a person to accept them.", func() (n float64) {
		for _, r := range s.waiting(caapi.Selector{}) {
			n += metrics.Bool(!r.Rejected)
		}
		return n
	})
	part.Gauges("minions", "Active minions on the roster.", "fleet", func() map[string]float64 {
		counts := map[string]float64{}
		for _, fleet := range s.store.roster.Fleets() {
			counts[fleet] = 0
		}
		for _, m := range s.store.roster.Select(identity.Name{Role: identity.Minion}) {
			counts[m.Name.Fleet] += metrics.Bool(m.State == record.Active)
		}
		return counts
	})
	part.Gauges("certificates_overdue", "Active members whose certificate is in the last third of its life, or has expired.", "role", func() map[string]float64 {
		counts := map[string]float64{}
		for _, role := range []identity.Role{identity.Minion, identity.Gateway, identity.Bridge, identity.Admin} {
			counts[string(role)] = 0
		}
		for _, e := range s.overdue() {
			counts[string(e.Role)]++
		}
		return counts
	})
}
