package outbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

// gather returns the events at the front of first's lane that may go to bridge with it. They stay in the lane.
func (o *Outbox) gather(first item, firstEntry Entry, bridge wire.Bridge) (followers []Entry) {
	if !first.isEvent || first.lane.large || first.lane.start {
		return nil
	}
	size := len(firstEntry.Load)
	for _, it := range o.front(first.lane, o.config.Masters.BatchSize(bridge)-1) {
		if !it.isEvent || o.waitForEarlier(it) > 0 {
			break
		}
		e, err := o.read(it)
		size += len(e.Load)
		// One that is pinned leaves its bridge only if the first has waited for that in vain.
		mayMove := e.Bridge == firstEntry.Bridge && (first.pinned || !it.pinned)
		mayGo := e.Bridge == bridge.ID || mayMove
		if err != nil || !mayGo || size > message.MaxBatchSize/2 { // the other half is for the times of late events
			break
		}
		followers = append(followers, e)
	}
	return followers
}

// front returns up to n of a lane's first items. Only the lane's sender takes any away.
func (o *Outbox) front(l lane, n int) []item {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.lanes[l][:min(n, len(o.lanes[l]))])
}

// sendBatch sends first and its followers, and removes those that are taken. It reports whether first is.
func (o *Outbox) sendBatch(ctx context.Context, bridge wire.Bridge, first item, firstEntry Entry, followers []Entry) (bool, error) {
	items := o.front(first.lane, len(followers))
	for i, e := range followers {
		if e.Bridge != bridge.ID {
			e.Bridge = bridge.ID
			o.rewrite(items[i], e)
		}
	}
	o.setHead(first, time.Now())
	taken, err := o.config.Masters.SendBatch(ctx, bridge, append([]Entry{firstEntry}, followers...))
	taken = min(taken, 1+len(followers))

	o.mu.Lock()
	queue := o.lanes[first.lane]
	for i := range followers {
		queue[i].pinned = true // the bridge may have it
	}
	o.lanes[first.lane] = queue[max(0, taken-1):]
	o.mu.Unlock()

	if taken <= 0 {
		return false, err
	}
	err = o.remove(first)
	for _, it := range items[:taken-1] {
		err = errors.Join(err, o.remove(it))
	}
	return true, err
}
