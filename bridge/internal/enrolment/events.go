// Package enrolment keeps a master and the CA in step on who joins and leaves.
//
// An EventPublisher fires an event for each, and a PendingList shows the CA's pending requests to salt-key. Each has a
// Run. A Voucher answers the CA's questions from NATS's goroutine, and the request handler calls Proxies.
package enrolment

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/fleet"
	"github.com/saltgate/saltgate/bridge/internal/health"
	"github.com/saltgate/saltgate/bridge/internal/keydir"
	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/bridge/internal/miniondata"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/base/wake"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/salt"
)

const (
	// pollEvery makes up for a notice from the CA that was lost.
	pollEvery = 30 * time.Second
	// minPause bounds what notices, which anybody on NATS can send, cost the CA.
	minPause   = 250 * time.Millisecond
	retryAfter = 3 * time.Second
	keysSettle = 5 * time.Second
	// fireWithin stays inside the CA's lease.
	fireWithin = 40 * time.Second
)

// awaitNews waits for a notice from the CA, or for limit.
func awaitNews(ctx context.Context, news <-chan struct{}, limit time.Duration) {
	retry.Sleep(ctx, minPause)
	wake.Within(ctx, news, limit)
}

// EventPublisher fires an event on the master whenever a minion is enrolled or removed. The CA leases each batch to
// one bridge, so a reactor runs once in the fleet. The exported fields are set before Run.
type EventPublisher struct {
	Fleet  string
	CA     func() caapi.Client
	News   *wake.Signal // the CA has something for the fleet's bridges
	Roster *fleet.Roster
	KeyDir *keydir.Dir
	Master *master.Client
	Data   *miniondata.Copy
	Health *health.Monitor
	Tally  *tally.Tally

	hasLease atomic.Bool
}

// HasLease reports whether the CA has yet to hear of events that it has given this bridge.
func (p *EventPublisher) HasLease() bool { return p.hasLease.Load() }

// Run publishes until ctx ends.
func (p *EventPublisher) Run(ctx context.Context) {
	var report caapi.EventsRequest
	for ctx.Err() == nil {
		hasReport := len(report.Fired) > 0 || report.Done
		if !hasReport {
			if err := p.Health.AwaitReady(ctx); err != nil {
				return
			}
		}
		news := p.News.Next()
		report.Done = report.Done || !p.Health.IsReady()
		batch, err := caapi.Events.Call(ctx, p.CA(), report)
		if err == nil {
			report, err = p.publish(ctx, batch.Events)
		}
		p.Tally.NoteError(ctx, "enrolment events wait", err)
		switch {
		case err == nil && len(report.Fired) > 0:
		case err != nil || batch.Busy:
			awaitNews(ctx, news, retryAfter)
		default:
			awaitNews(ctx, news, pollEvery)
		}
	}
}

// publish returns what to tell the CA next.
func (p *EventPublisher) publish(ctx context.Context, events []caapi.Event) (caapi.EventsRequest, error) {
	p.hasLease.Store(len(events) > 0)
	if len(events) == 0 {
		return caapi.EventsRequest{}, nil
	}
	if err := p.fire(ctx, events); err != nil {
		p.hasLease.Store(false)
		return caapi.EventsRequest{Done: true}, err // let another master have them
	}
	return caapi.EventsRequest{Fired: events}, nil
}

func (p *EventPublisher) fire(ctx context.Context, events []caapi.Event) error {
	ctx, cancel := context.WithTimeout(ctx, fireWithin)
	defer cancel()
	// A reactor may command the minion at once, or list the keys.
	deadline := time.Now().Add(keysSettle)
	for slices.ContainsFunc(events, p.isAheadOfMaster) && time.Now().Before(deadline) && ctx.Err() == nil {
		retry.Sleep(ctx, 20*time.Millisecond)
	}
	var packed []salt.Value
	for _, e := range events {
		if e.Removed && p.Roster.Minion(e.ID).State != record.Active {
			if err := p.Data.Drop(ctx, e.ID); err != nil {
				return err
			}
		}
		packed = append(packed, p.eventOf(e))
	}
	err := p.Master.Fire(ctx, packed...)
	if errors.Is(err, keydir.ErrNoMinion) {
		load := salt.Map{{Key: "cmd", Value: salt.Str("_minion_event")}, {Key: "events", Value: salt.List(packed...)}}
		err = p.Master.AsBridge(ctx, load)
	}
	if master.WasTaken(err) {
		return nil
	}
	return err
}

// isAheadOfMaster reports whether the roster or the master's keys have yet to show what e says.
func (p *EventPublisher) isAheadOfMaster(e caapi.Event) bool {
	m := p.Roster.Minion(e.ID)
	isNotEnrolledYet := m.Enrolled.Before(e.Enrolled)
	isNotRemovedYet := e.Removed && m.Enrolled.Equal(e.Enrolled) && m.State != record.Revoked
	return isNotEnrolledYet || isNotRemovedYet || p.KeyDir.IsFiled(e.ID) != (m.State == record.Active)
}

func (p *EventPublisher) eventOf(e caapi.Event) salt.Value {
	var data salt.Map
	add := func(key, value string) {
		if value != "" {
			data = append(data, salt.Field{Key: key, Value: salt.Str(value)})
		}
	}
	add("id", e.ID)
	add("fleet", p.Fleet)
	add("by", string(e.Origin.By))
	add("reason", e.Reason)
	add("account", e.Origin.Account)
	add("group", e.Origin.Group)
	add("instance", e.Origin.Instance)
	add("issuer", e.Origin.Issuer)
	add("subject", e.Origin.Subject)
	if e.Removed {
		return master.Event("saltgate/minion/"+e.ID+"/removed", data...)
	}
	return master.Event("saltgate/minion/"+e.ID+"/enrolled", data...)
}
