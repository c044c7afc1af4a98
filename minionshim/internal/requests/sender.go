package requests

import (
	"context"
	"fmt"
	"time"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/ahead"
	"github.com/saltgate/saltgate/minionshim/internal/journal"
	"github.com/saltgate/saltgate/minionshim/internal/outbox"
	"github.com/saltgate/saltgate/minionshim/internal/uplink"
)

const (
	// lateAfter is how long an event may wait before it says when it happened.
	lateAfter = 5 * time.Second
	// firedKey holds that time. The master sets _stamp itself.
	firedKey = "saltgate_fired"
)

// Sender takes the outbox's entries to the masters, and notes their returns in the journal. It is the outbox's Masters
// and Returns.
type Sender struct {
	Client  *uplink.Client
	Self    identity.Source
	Journal *journal.Journal
}

// Choose implements outbox.Masters.
func (s Sender) Choose(ctx context.Context, id string, pinned, moveOn bool) (wire.Bridge, error) {
	return s.Client.ChooseForOutbox(ctx, id, pinned, moveOn)
}

// Send implements outbox.Masters.
func (s Sender) Send(ctx context.Context, bridge wire.Bridge, e outbox.Entry) (message.Reply, error) {
	wasPublished := s.Journal.Find(e.JID).Bridge != ""
	request := uplink.Request{Kind: message.KindSalt, Body: dated(e), Outbox: e.ID, Start: e.Start, Receipt: wasPublished}
	return s.Client.Exchange(ctx, bridge, request)
}

// BatchSize implements outbox.Masters. If a bridge dies, all of a batch may come twice. So it is no larger than the distance
// calls for, and near a master there is none.
func (s Sender) BatchSize(bridge wire.Bridge) int {
	roundTrip := s.Client.RoundTrip()
	if !bridge.Shortcuts || roundTrip < ahead.Far {
		return 1
	}
	return min(int(roundTrip/time.Millisecond), message.MaxBatch)
}

// SendBatch implements outbox.Masters.
func (s Sender) SendBatch(ctx context.Context, bridge wire.Bridge, entries []outbox.Entry) (int, error) {
	var events []message.Event
	for _, e := range entries {
		events = append(events, message.Event{Outbox: e.ID, Load: dated(e)})
	}
	request := uplink.Request{Kind: message.KindEvents, Body: pack.Encode(events), Pinned: true} // another master would repeat them
	reply, err := s.Client.Exchange(ctx, bridge, request)
	if err != nil {
		return 0, err
	}
	if reply.Status != message.OK {
		return 0, fmt.Errorf("bridge %.80q: %.32s: %.300s", bridge.ID, reply.Status, reply.Reason)
	}
	return pack.Decode[int](reply.Body)
}

// WasTaken implements outbox.Returns.
func (s Sender) WasTaken(e outbox.Entry) bool { return s.Journal.Find(e.JID).ReturnID == e.ID }

// NoteTaken implements outbox.Returns.
func (s Sender) NoteTaken(e outbox.Entry, reply message.Reply) error {
	load, _ := salt.ParseMap(e.Load) // a master has read it
	self := s.Self()
	if load.Get("resource_id") != nil || idOf(self, load) != self.Name.ID { // the bridge reports on those ids
		return nil
	}
	var retcode *int64
	if code, ok := load.Get("retcode").Int(); ok {
		retcode = &code
	}
	return s.Journal.Returned(e.JID, e.ID, retcode, reply.Receipted)
}

// dated returns the entry's load. A late event gets the time at which the minion fired it.
func dated(e outbox.Entry) []byte {
	if e.JID != "" || time.Since(e.Stored) < lateAfter {
		return e.Load
	}
	load, _ := salt.ParseMap(e.Load) // the shim has packed it
	if load.Get("cmd").Text() != "_minion_event" {
		return e.Load
	}
	fired := salt.Str(e.Stored.UTC().Format("2006-01-02T15:04:05.000000-07:00"))
	if !load.Get("events").IsList() { // the master fires the whole load
		return load.With(firedKey, fired).Pack()
	}
	var events []salt.Value
	for event := range load.Get("events").Items() {
		events = append(events, withFired(event, fired))
	}
	return load.With("events", salt.List(events...)).Pack()
}

// withFired dates one event of a list. The master fires its data, or the event itself if it has none.
func withFired(item, fired salt.Value) salt.Value {
	event, err := salt.ParseMap(item)
	if err != nil {
		return item
	}
	if event.Get("data") == nil {
		return event.With(firedKey, fired).Pack()
	}
	return event.With("data", event.Get("data").WithField(firedKey, fired)).Pack()
}
