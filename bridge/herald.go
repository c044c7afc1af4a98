package bridge

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/keydir"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/salt"
)

const (
	// choresEvery makes up for a nudge that was lost.
	choresEvery = 30 * time.Second
	// choresAtMost bounds what nudges, which anybody on NATS can send, cost the CA.
	choresAtMost = 250 * time.Millisecond
	keysSettle   = 5 * time.Second
	// fireWithin stays inside the CA's lease.
	fireWithin = 40 * time.Second
)

func awaitChores(ctx context.Context, nudged <-chan struct{}, most time.Duration) {
	retry.Sleep(ctx, choresAtMost)
	select {
	case <-nudged:
	case <-time.After(most):
	case <-ctx.Done():
	}
}

// fireEvents tells the master of enrolments and removals, whenever the CA gives
// them to this bridge and not to another.
func (b *bridge) fireEvents(ctx context.Context) {
	var report caapi.EventsRequest
	for ctx.Err() == nil {
		if len(report.Fired) == 0 && !report.Done && b.health.changed.Until(ctx, func() bool { return b.health.state().why == nil }) != nil {
			return
		}
		nudged := b.nudged.Next()
		report.Done = report.Done || b.health.state().why != nil
		batch, err := caapi.Events.Call(ctx, b.Identity.Client(), report)
		if err == nil {
			if report = (caapi.EventsRequest{}); len(batch.Events) > 0 {
				b.heralding.Store(true)
				if err = b.fire(ctx, batch.Events); err == nil {
					report.Fired = batch.Events
					continue
				}
				report.Done = true // let another master have them
			}
			b.heralding.Store(false)
		}
		wait := choresEvery
		if b.note("enrolment events wait", err); err != nil || batch.Busy {
			wait = 3 * time.Second
		}
		awaitChores(ctx, nudged, wait)
	}
}

func (b *bridge) fire(ctx context.Context, events []caapi.Event) error {
	ctx, cancel := context.WithTimeout(ctx, fireWithin)
	defer cancel()
	// A reactor may command the minion at once, or list the keys.
	behind := func(e caapi.Event) bool {
		m := b.roster.Member(b.minion(e.ID))
		return m.Enrolled.Before(e.Enrolled) || e.Removed && m.Enrolled.Equal(e.Enrolled) && m.State != record.Revoked || b.keys.IsFiled(e.ID) != (m.State == record.Active)
	}
	for began := time.Now(); slices.ContainsFunc(events, behind) && time.Since(began) < keysSettle && retry.Sleep(ctx, 20*time.Millisecond); {
	}
	var packed []salt.Value
	for _, e := range events {
		if err := b.dropFacts(ctx, e); err != nil {
			return err
		}
		packed = append(packed, b.eventOf(e))
	}
	list := salt.Field{Key: "events", Value: salt.List(packed...)}
	_, err := b.master.Own(ctx, "_minion_event", list)
	if errors.Is(err, keydir.ErrNoMinion) {
		err = b.master.AsBridge(ctx, salt.Map{{Key: "cmd", Value: salt.Str("_minion_event")}, list})
	}
	if errors.Is(err, salt.ErrWrongKey) { // an answer under a key that changed meanwhile
		return nil
	}
	return err
}

// dropFacts empties what the fleet has stored of a minion that was removed.
func (b *bridge) dropFacts(ctx context.Context, e caapi.Event) error {
	if !e.Removed || b.roster.Member(b.minion(e.ID)).State == record.Active {
		return nil
	}
	return b.data.Drop(ctx, e.ID)
}

func (b *bridge) eventOf(e caapi.Event) salt.Value {
	var data salt.Map
	for _, kv := range [][2]string{
		{"id", e.ID}, {"fleet", b.name.Fleet}, {"by", string(e.Origin.By)}, {"reason", e.Reason}, {"account", e.Origin.Account},
		{"group", e.Origin.Group}, {"instance", e.Origin.Instance}, {"issuer", e.Origin.Issuer}, {"subject", e.Origin.Subject},
	} {
		if kv[1] != "" {
			data = append(data, salt.Field{Key: kv[0], Value: salt.Str(kv[1])})
		}
	}
	if e.Removed {
		return event("saltgate/minion/"+e.ID+"/removed", data...)
	}
	return event("saltgate/minion/"+e.ID+"/enrolled", data...)
}

func event(tag string, data ...salt.Field) salt.Value {
	return salt.Map{{Key: "tag", Value: salt.Str(tag)}, {Key: "data", Value: salt.Map(data).Pack()}}.Pack()
}
