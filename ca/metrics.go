package ca

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/saltgate/saltgate/ca/internal/admission"
	"github.com/saltgate/saltgate/ca/internal/certs"
	"github.com/saltgate/saltgate/internal/base/disk"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/admin"
	"github.com/saltgate/saltgate/internal/shared/health"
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

// measureHealth shows the answers of package health as they are. The alerts add no judgement of their own.
func measureHealth(part metrics.Part, watch *admin.Watch) {
	// The families of one scrape share one look.
	var status admin.Status
	look := rate.Sometimes{Interval: time.Second / 4}
	add := func(name, help string, by []string, rowsOf func() []metrics.Row) {
		part.Table(name, help, by, func() []metrics.Row {
			look.Do(func() { status = watch.Status("") })
			return rowsOf()
		})
	}
	add("centre", "1, with the state of what all fleets share, and its cause.", []string{"state", "cause"}, func() []metrics.Row {
		return []metrics.Row{{Labels: []string{string(status.Centre.State), string(status.Centre.Cause)}, Value: 1}}
	})
	add("fleet", "1, with each fleet's state and its cause.", []string{"fleet", "state", "cause"}, func() (rows []metrics.Row) {
		for _, f := range status.Fleets {
			rows = append(rows, metrics.Row{Labels: []string{f.Name, string(f.Health.State), string(f.Health.Cause)}, Value: 1})
		}
		return rows
	})
	add("minions", "Active minions in each state.", []string{"fleet", "state"}, func() []metrics.Row {
		return byState(status, func(f admin.Fleet) health.Census { return f.Minions })
	})
	add("masters", "Masters in each state.", []string{"fleet", "state"}, func() []metrics.Row {
		return byState(status, func(f admin.Fleet) health.Census { return status.Masters(f.Name) })
	})
}

func byState(status admin.Status, countsOf func(admin.Fleet) health.Census) (rows []metrics.Row) {
	for _, f := range status.Fleets {
		counts := countsOf(f)
		for _, state := range health.States() {
			rows = append(rows, metrics.Row{Labels: []string{f.Name, string(state)}, Value: float64(counts.Of(state))})
		}
	}
	return rows
}
