package bridge

import (
	"context"
	"slices"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/enrolment"
	"github.com/saltgate/saltgate/bridge/internal/exchange"
	"github.com/saltgate/saltgate/bridge/internal/health"
	"github.com/saltgate/saltgate/bridge/internal/jobs"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

const (
	stopTick = 250 * time.Millisecond
	// balancerLag is how long salt-api's balancer may take to see that this master is no longer ready.
	balancerLag = 5 * time.Second
)

// work is the components that a bridge waits for as it stops.
type work struct {
	*sharing
	backlog    *jobs.Backlog
	exchanges  *exchange.Server
	enrolments *enrolment.EventPublisher
}

// finish lets the master's orchestrations and clients come to their end. New work goes to other masters meanwhile, if
// there are any.
func (b *bridge) finish(w work) {
	ctx, cancel := context.WithTimeout(b.tasks.Context(), b.Finish)
	defer cancel()
	b.isLeaving.Store(true)
	options := b.master.Config().Options
	hasBalancer := (options.Has("rest_cherrypy") || options.Has("rest_tornado")) && b.hasSuccessor()
	began := time.Now()
	wasLogged := false
	retry.Until(ctx, stopTick, func() bool {
		if b.hasSuccessor() {
			b.health.Set(health.Staying, health.ErrDraining)
		} else {
			b.health.Set(health.Staying, nil)
		}
		if !b.health.Passes(health.Events) && !b.health.Passes(health.Ping) { // the master has gone first
			return true
		}
		unfinished := w.running.Unfinished()
		if len(unfinished) > 0 && !wasLogged {
			wasLogged = true
			b.Log.Info("bridge waits for its master's jobs", "jids", unfinished[:min(len(unfinished), 10)], "within", b.Finish)
		}
		return len(unfinished) == 0 && w.link.Holds() == 0 && (!hasBalancer || time.Since(began) > balancerLag)
	})
	if ctx.Err() == nil {
		return
	}
	why := fault.New("give the bridge a longer --finish", "it has not ended within %s", b.Finish)
	for _, jid := range w.running.Unfinished() {
		b.tally.Note("job left unfinished", why, "jid", jid)
	}
}

func (b *bridge) hasSuccessor() bool {
	return slices.ContainsFunc(b.peers.Live(), func(peer bus.BridgeAdvert) bool { return peer.Bridge.Ready && !peer.Leaving })
}

func (w work) isDone() bool {
	return w.backlog.Len() == 0 && w.exchanges.Len() == 0 && !w.enrolments.HasLease() && w.sender.IsIdle() && !w.history.HasSpool()
}

func (w work) endsWithin(limit time.Duration) bool {
	deadline := time.Now().Add(limit)
	for time.Until(deadline) >= stopTick {
		time.Sleep(stopTick) // first, for requests that were sent before the gateways heard of the drain
		if w.isDone() {
			return true
		}
	}
	return false
}

// drain takes no new requests, and hands over the jobs, requests, history and events that it has. For the last part of
// its time it takes no returns either, since one that is cut off at the master is sent again.
func (b *bridge) drain(w work) {
	b.health.SetPhase(health.Draining)
	b.advertiser.Send()
	ended := w.endsWithin(b.Drain * 3 / 4)
	b.health.SetPhase(health.Closing)
	if !ended || !w.isDone() {
		w.endsWithin(b.Drain / 4)
	}
	w.backlog.NoteAbandoned(health.ErrDraining)
	b.health.SetPhase(health.Gone)
	b.advertiser.Send()
	_ = b.conn.FlushTimeout(time.Second) // or its adverts lapse
}
