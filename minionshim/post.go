package minionshim

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/outbox"
	"github.com/saltgate/saltgate/minionshim/internal/route"
)

const (
	// maxEvents is how many events a bridge takes in one request.
	maxEvents = 10_000
	// lateAfter is how long an event may wait before it says when it happened.
	lateAfter = 5 * time.Second
	// firedKey holds that time. The master sets _stamp itself.
	firedKey = "saltgate_fired"
)

// storeReturn keeps a return for the master that published its job.
func (s *shim) storeReturn(load salt.Map) error {
	jid := load.Get("jid").Text()
	if jid == "req" { // of salt-call or a schedule; the master makes the jid
		return s.store(outbox.Entry{Load: load.Pack()}, false)
	}
	s.router.Returned(jid)
	return s.storeFor(jid, load)
}

// storeFor keeps load for the master that published jid, or for any.
func (s *shim) storeFor(jid string, load salt.Map) error {
	e := outbox.Entry{Load: load.Pack(), Bridge: s.journal.Find(jid).Bridge}
	if load.Get("cmd").Text() != "_minion_event" {
		e.JID = jid
	}
	return s.store(e, e.Bridge != "")
}

// storeEvents keeps events for the master whose job caused them, or for any.
func (s *shim) storeEvents(caller *route.Caller, load salt.Map) error {
	if load.Get("events").IsList() && load.Get("pretag").Text() == "syndic/"+s.name.ID {
		return s.storeForwarded(load)
	}
	tag := load.Get("tag").Text()
	e := outbox.Entry{Start: tag == "minion_start" || tag == "salt/minion/"+s.name.ID+"/start"}
	bridge, pinned := caller.Master(load)
	for _, part := range inParts(load) {
		e.Load, e.Bridge = part.Pack(), bridge
		if err := s.store(e, pinned); err != nil {
			return err
		}
	}
	return nil
}

// inParts splits a list of more events than a bridge takes at once.
func inParts(load salt.Map) (parts []salt.Map) {
	events := slices.Collect(load.Get("events").Items())
	if len(events) <= maxEvents {
		return []salt.Map{load}
	}
	for part := range slices.Chunk(events, maxEvents) {
		parts = append(parts, load.With("events", salt.List(part...)))
	}
	return parts
}

func (s *shim) store(e outbox.Entry, pinned bool) error {
	var id [sha256.Size]byte
	if e.JID != "" { // the minion sends a return again if the shim's answer was late or lost
		id = sha256.Sum256(e.Load)
	} else {
		rand.Read(id[:])
	}
	e.ID, e.Stored = binary.BigEndian.Uint64(id[:])|1, time.Now()
	if e.Bridge == "" {
		bridge, _ := s.view.Pick()
		e.Bridge = bridge.ID
	}
	return s.outbox.Put(e, pinned)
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

// destination waits for the bridge with id, or for leave to choose another.
// With moveOn, any other that is ready comes first.
func (s *shim) destination(ctx context.Context, id string, firm, moveOn bool) (wire.Bridge, error) {
	if moveOn {
		s.view.shun(id)
	}
	for ctx.Err() == nil {
		changed := s.view.changed.Next()
		bridge := s.view.Find(id)
		other, ok := s.view.Pick()
		switch {
		case ok && moveOn:
			return other, nil
		case bridge.Ready || bridge.Up && firm:
			return bridge, nil
		case ok && (!firm || id == "" || s.view.DownFor(id) > outbox.BridgeGrace):
			return other, nil
		}
		select {
		case <-changed:
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
	}
	return wire.Bridge{}, ctx.Err()
}
