package outbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

const (
	// BridgeGrace outlasts the restart of a master or of a NATS node. Only then does a pinned entry go to a survivor.
	BridgeGrace = 15 * time.Second

	// An entry that masters fail on may itself be the cause. It is postponed after every few tries, and set aside in the end.
	triesInARow   = 6
	postponeFor   = time.Hour
	setAsideAfter = 7 * 24 * time.Hour
)

// Masters is the way to the fleet's masters.
type Masters interface {
	// Choose waits for a bridge to send to. That is the one with id if it is ready, or if it is pinned and may come back.
	// With moveOn, any other that is ready comes first. It fails only when ctx ends.
	Choose(ctx context.Context, id string, pinned, moveOn bool) (wire.Bridge, error)
	// Send puts e to bridge. After an error, nobody knows whether its master took it.
	Send(ctx context.Context, bridge wire.Bridge, e Entry) (message.Reply, error)
	// BatchSize is how many events are worth sending to bridge at once.
	BatchSize(bridge wire.Bridge) int
	// SendBatch returns how many of the first events the master has taken. It may have taken more.
	SendBatch(ctx context.Context, bridge wire.Bridge, events []Entry) (int, error)
}

// Returns remembers which returns masters have taken. A minion sends one again if the shim's answer was late.
type Returns interface {
	WasTaken(e Entry) bool
	NoteTaken(e Entry, reply message.Reply) error
}

// Run sends the entries until ctx ends.
func (o *Outbox) Run(ctx context.Context) {
	var senders sync.WaitGroup
	defer o.storeFromMemory()
	defer senders.Wait()
	for ctx.Err() == nil {
		changed := o.changed.Next()
		for _, l := range o.claimLanes() {
			senders.Go(func() { o.sendLane(ctx, l) })
		}
		var beat <-chan time.Time
		if o.holdsAnyBack() {
			beat = time.After(retry.UntilBeat())
		}
		select {
		case <-changed:
		case <-ctx.Done():
		case <-beat:
			o.storeFromMemory()
			o.resumePostponed()
			o.note(ctx, "cannot read the outbox", o.reviewSetAside())
		}
	}
}

// claimLanes returns the lanes that have entries and no sender. The caller must start one for each.
func (o *Outbox) claimLanes() []lane {
	o.mu.Lock()
	defer o.mu.Unlock()
	var claimed []lane
	for l := range o.lanes {
		if !o.sending[l] {
			o.sending[l] = true
			claimed = append(claimed, l)
		}
	}
	return claimed
}

// next takes a lane's first item. If there is none, it gives up the claim on the lane.
func (o *Outbox) next(l lane) (item, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	defer o.changed.Fire()
	queue := o.lanes[l]
	if len(queue) == 0 {
		delete(o.heads, l)
		delete(o.lanes, l)
		delete(o.sending, l)
		return item{}, false
	}
	o.lanes[l] = queue[1:]
	o.heads[l] = head{number: queue[0].number}
	return queue[0], true
}

func (o *Outbox) sendLane(ctx context.Context, l lane) {
	for ctx.Err() == nil {
		it, ok := o.next(l)
		if !ok {
			return
		}
		o.note(ctx, "outbox entry failed", o.send(ctx, it))
	}
}

// send returns once the entry has been taken, postponed or set aside. It stays in its lane whichever bridge gets it, which
// keeps it ahead of later ones.
func (o *Outbox) send(ctx context.Context, it item) error {
	e, err := o.read(it)
	if errors.Is(err, errDamaged) || errors.Is(err, fs.ErrNotExist) {
		o.release(it)
		return errors.Join(err, o.files.move(it.file(), Damaged))
	}
	if err != nil {
		o.postpone(it, time.Minute)
		return err
	}
	o.awaitEarlier(ctx, it, e.JID != "")
	backoff := retry.Backoff{Min: 50 * time.Millisecond, Max: 5 * time.Second}
	moveOn := false
	for try := 1; ctx.Err() == nil; try++ {
		if o.config.Returns.WasTaken(e) {
			return o.remove(it)
		}
		bridge, err := o.choose(ctx, it, e, moveOn)
		if err != nil {
			return err
		}
		var followers []Entry
		if try == 1 {
			followers = o.gather(it, e, bridge)
		}
		if bridge.ID != e.Bridge {
			e.Bridge, it.pinned = bridge.ID, false
			o.rewrite(it, e) // so that a restart does not send it to a third
		}
		if len(followers) > 0 {
			isTaken, err := o.sendBatch(ctx, bridge, it, e, followers)
			if isTaken {
				return err
			}
			o.note(ctx, "events are tried again", err)
			it.pinned = true
			continue // alone, which shows what is wrong
		}

		reply, err := o.config.Masters.Send(ctx, bridge, e)
		untaken := err == nil && reply.Status == message.Untaken
		it.pinned = it.pinned || !untaken
		moveOn = o.untakenFor(bridge.ID, untaken) > BridgeGrace
		switch {
		case err != nil:
		case reply.Status == message.OK:
			return o.taken(it, e, reply)
		case reply.Status == message.Refused:
			return o.setAside(it, e, fmt.Errorf("bridge %.80q refused it: %.300s", bridge.ID, reply.Reason))
		case untaken, reply.Status == message.Stale:
			err = fmt.Errorf("bridge %.80q: %.300s", bridge.ID, reply.Reason)
		default: // the master failed on it, or the status is a later release's
			err = fmt.Errorf("the master of bridge %.80q failed on it (%.32s): %.300s", bridge.ID, reply.Status, reply.Reason)
			it.failures++
			if it.failures%triesInARow == 0 {
				return o.giveUpForNow(it, e, err)
			}
			moveOn = it.failures%2 == 0
		}
		o.note(ctx, "outbox entry is tried again", err, "jid", e.JID)
		backoff.Wait(ctx)
	}
	return nil
}

// choose waits for a bridge, and then for the entries that the same outage has held up.
func (o *Outbox) choose(ctx context.Context, it item, e Entry, moveOn bool) (wire.Bridge, error) {
	for {
		began := time.Now()
		bridge, err := o.config.Masters.Choose(ctx, e.Bridge, it.pinned, moveOn)
		if err != nil || time.Since(began) < stuckAfter/10 {
			return bridge, err
		}
		o.forgiveWaits()
		if o.waitForEarlier(it) <= 0 {
			return bridge, nil
		}
		o.awaitEarlier(ctx, it, e.JID != "")
	}
}

func (o *Outbox) taken(it item, e Entry, reply message.Reply) error {
	if e.JID != "" {
		o.config.Log.Info("return taken", "jid", e.JID, "bridge", e.Bridge)
	}
	err := o.config.Returns.NoteTaken(e, reply)
	return errors.Join(err, o.remove(it))
}

func (o *Outbox) giveUpForNow(it item, e Entry, why error) error {
	if time.Since(e.Stored) > setAsideAfter {
		return o.setAside(it, e, why)
	}
	o.postpone(it, postponeFor)
	return fmt.Errorf("it is put off for %s: %w", postponeFor, why)
}

// untakenFor notes whether a bridge that is up has turned an entry away, and returns for how long it has done so.
// Its master may hold another key for this id.
func (o *Outbox) untakenFor(bridge string, untaken bool) time.Duration {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !untaken {
		delete(o.untaken, bridge)
		return 0
	}
	if since := o.untaken[bridge]; time.Since(since) > time.Hour {
		o.untaken[bridge] = time.Now()
	}
	return time.Since(o.untaken[bridge])
}

// postpone takes an entry out of its lane for a while, so that it holds up no other.
func (o *Outbox) postpone(it item, d time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	it.notBefore = time.Now().Add(d)
	o.postponed = append(o.postponed, it)
	o.changed.Fire()
}

func (o *Outbox) resumePostponed() {
	o.mu.Lock()
	defer o.mu.Unlock()
	var later []item
	for _, it := range o.postponed {
		if time.Now().Before(it.notBefore) {
			later = append(later, it)
		} else {
			o.lanes[it.lane] = append(o.lanes[it.lane], it)
		}
	}
	o.postponed = later
}

func (o *Outbox) holdsAnyBack() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.postponed) > 0 || len(o.aside) > 0 || len(o.unstored) > 0
}

// note reports err unless it only says that the shim has stopped.
func (o *Outbox) note(ctx context.Context, what string, err error, args ...any) {
	if err != nil && ctx.Err() == nil {
		o.config.Tally.Note(what, err, args...)
	}
}
