// Package traffic shuts a fleet's bridges out of NATS for a while if they flood it. NATS itself has no limit on a login's rate.
//
// The CA calls a Warden's Run, once.
package traffic

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/ca/internal/audit"
	"github.com/saltgate/saltgate/ca/internal/fleets"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/natsd"
)

const lookEvery = time.Second / 2

// Meter is NATS's own count of what the bridges send.
type Meter interface {
	Traffic(context.Context) ([]natsd.Traffic, error)
}

// Warden is safe for concurrent use.
type Warden struct {
	fleets   *fleets.Service
	audit    *audit.Log
	tally    *tally.Tally
	accounts *book
}

// NewWarden returns one that must be run.
func NewWarden(all *fleets.Service, log *audit.Log, problems *tally.Tally) *Warden {
	quotaOf := func(fleet string) int { return all.Store.Roster.Manifest(fleet).Value.Quotas.OrDefaults().Messages }
	return &Warden{all, log, problems, newBook(quotaOf)}
}

// Rate returns how much of its quota a fleet uses.
func (w *Warden) Rate(fleet string) float64 { return w.accounts.rate(fleet) }

// Run watches until ctx ends.
func (w *Warden) Run(ctx context.Context, meter Meter) {
	adverts, err := w.fleets.Store.Conn.Subscribe(bus.Gateways, func(m *nats.Msg) {
		if advert, err := bus.Decode[bus.GatewayAdvert](m.Data); err == nil {
			w.accounts.credit(advert)
		}
	})
	if err != nil {
		w.tally.NoteError(ctx, "cannot watch the traffic of bridges", err)
		return
	}
	defer adverts.Unsubscribe() //nolint:errcheck // it ends with the connection at the latest
	readers, err := w.fleets.Store.Conn.HearReaders(w.accounts.chargeReader)
	if err != nil {
		w.tally.NoteError(ctx, "cannot watch the traffic of bridges", err)
		return
	}
	defer readers.Unsubscribe() //nolint:errcheck // the same
	retry.Every(ctx, lookEvery, func() { w.tally.NoteError(ctx, "cannot watch the traffic of bridges", w.look(ctx, meter)) })
}

func (w *Warden) look(ctx context.Context, meter Meter) error {
	if !w.fleets.Store.Conn.IsConnected() { // which others report
		return nil
	}
	traffic, err := meter.Traffic(ctx)
	if err != nil {
		return err
	}
	w.accounts.charge(traffic)
	if len(w.accounts.overdrawn()) == 0 {
		return nil
	}
	// The gateways may have asked for it since their last adverts.
	called := time.Now()
	if err := w.fleets.Store.Conn.Publish(bus.RollCall(identity.NoFleet), nil); err != nil {
		return err
	}
	wait, cancel := context.WithTimeout(ctx, bus.AdvertLife)
	defer cancel()
	retry.Until(wait, 50*time.Millisecond, func() bool { return w.accounts.hasHeardAllSince(called) })
	for _, fleet := range w.accounts.overdrawn() {
		if err := w.shutOut(ctx, fleet); err != nil {
			return err
		}
		w.accounts.forgive(fleet)
	}
	return nil
}

func (w *Warden) shutOut(ctx context.Context, fleet string) error {
	isNew, err := w.fleets.ShutOut(ctx, fleet)
	if !isNew {
		return err
	}
	why := w.fleets.Refuse(fleet, record.MessagesQuota)
	w.tally.Note("a fleet's bridges are shut out of NATS for a minute", why)
	return w.audit.Write(ctx, caapi.AuditRecord{Action: "shut-out", Name: identity.Name{Fleet: fleet}, By: "the CA", Detail: why.Error()})
}
