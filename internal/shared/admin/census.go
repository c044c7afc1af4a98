package admin

import (
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/shrink"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/health"
)

// failoverTime is how soon a shim must be back, at another gateway, for that to count as one move.
const failoverTime = time.Minute

// census keeps the counts of one fleet's minions, and tells of each change. It judges only those of which there is news.
type census struct {
	fleet  string
	feed   *feed
	events *EventLog

	isCounted bool // at least once
	minions   shrink.Map[string, *counted]
	sorted    []string // their ids; nil after a change. It is replaced, and never written to
	counts    health.Census
	suspended int
	causes    map[fault.Cause]int
}

// counted is the little that is kept of each minion.
type counted struct {
	standing    record.State
	state       health.State
	cause       fault.Cause
	gateway     string
	since       int64 // Unix nanoseconds of its connection's start, or of its end
	isConnected bool
	summary     *keptSummary // nil until a search needs it
}

func cloneCounted(id string, m *counted) (string, *counted) { return id, new(*m) }

func (c *census) name(id string) identity.Name { return identity.NewName(identity.Minion, c.fleet, id) }

// update brings the counts up to date.
func (c *census) update() {
	ids := c.feed.changes.take(c.fleet)
	isFirst := !c.isCounted
	speaksForOthers := func(id string) bool { return c.feed.roster.Member(c.name(id)).Mandate == identity.Proxies }
	if isFirst {
		c.isCounted, c.causes = true, map[fault.Cause]int{}
		ids = c.feed.roster.MinionIDs(c.fleet)
	} else if slices.ContainsFunc(ids, speaksForOthers) {
		ids = slices.AppendSeq(ids, c.minions.Keys())
	}
	for _, id := range ids {
		c.recount(id, !isFirst)
	}
}

func (c *census) recount(id string, isNews bool) {
	member := c.feed.roster.Member(c.name(id))
	var before counted
	if kept := c.minions.Get(id); kept != nil {
		before = *kept
	}
	c.add(before, -1)
	if (before.standing == "") != (member.State == "") {
		c.sorted = nil
	}
	if member.State == "" {
		c.minions.Delete(id, cloneCounted)
		return
	}
	shim := c.feed.presenceOf(member)
	h := c.feed.judge(member, shim)
	now := counted{
		standing: member.State, state: h.State, cause: h.Cause,
		gateway: shim.Gateway, since: shim.LastSeen.UnixNano(), isConnected: shim.Connected,
	}
	if shim.Connected {
		now.since = shim.Since.UnixNano()
	}
	c.minions.Put(member.Name.ID, &now)
	c.add(now, 1)
	if !isNews && member.Changed.Before(c.feed.began) { // the CA takes changes before its first count
		return
	}
	tell := func(kind EventKind, text string) {
		c.events.add(Event{Kind: kind, Fleet: c.fleet, Role: identity.Minion, ID: id, State: h.State, Cause: h.Cause, Text: text})
	}
	if now.standing == record.Active && before.standing != record.Active { // it may have connected too, since the last count
		tell(Enrolled, "it is on the roster")
		before.state, before.cause = now.state, now.cause
	}
	if kind, text := changeOf(before, now, h); kind != "" {
		tell(kind, text)
	}
}

func (c *census) add(m counted, n int) {
	if m.standing == record.Suspended {
		c.suspended += n
	}
	if m.standing != record.Active {
		return
	}
	c.counts.Add(m.state, n)
	if m.isConnected {
		c.counts.Connected += n
	}
	if m.state != health.Well {
		c.causes[m.cause] += n
	}
}

// changeOf returns no kind if nothing has happened.
func changeOf(before, now counted, h health.Health) (EventKind, string) {
	hasMoved := before.gateway != "" && before.gateway != now.gateway
	wasJustThere := before.isConnected || time.Duration(now.since-before.since) < failoverTime
	isNewConnection := now.isConnected && (!before.isConnected || before.since != now.since)
	switch {
	case before.standing != now.standing && now.standing != record.Active:
		return Revoked, h.Why
	case isNewConnection && hasMoved && wasJustThere:
		return Failover, "it has moved from gateway " + before.gateway + " to " + now.gateway
	case isNewConnection:
		return Joined, "it has connected to gateway " + now.gateway
	case before.isConnected && !now.isConnected:
		return Left, h.Why
	case before.state != now.state || before.cause != now.cause:
		return HealthChanged, describe(h)
	}
	return "", ""
}

// ids returns those of all states, in order.
func (c *census) ids() []string {
	if c.sorted == nil {
		c.sorted = slices.Sorted(c.minions.Keys())
	}
	return c.sorted
}

// unwell yields, in order, the active minions that are not well.
func (c *census) unwell() iter.Seq2[string, fault.Cause] {
	return func(yield func(string, fault.Cause) bool) {
		if c.counts.Well == c.counts.All() {
			return
		}
		for _, id := range c.ids() {
			m := c.minions.Get(id)
			if m.standing == record.Active && m.state != health.Well && !yield(id, m.cause) {
				return
			}
		}
	}
}

func (c *census) commonestCause() (commonest fault.Cause) {
	for _, cause := range slices.Sorted(maps.Keys(c.causes)) {
		if c.causes[cause] > c.causes[commonest] {
			commonest = cause
		}
	}
	return commonest
}

// example returns the zero Example if no minion has that cause.
func (c *census) example(wanted fault.Cause) health.Example {
	if c.causes[wanted] == 0 {
		return health.Example{}
	}
	for id, cause := range c.unwell() {
		if cause == wanted {
			member := c.feed.roster.Member(c.name(id))
			return health.Example{ID: id, Health: c.feed.judge(member, c.feed.presenceOf(member))}
		}
	}
	return health.Example{}
}
