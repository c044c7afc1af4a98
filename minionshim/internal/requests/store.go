package requests

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/outbox"
	"github.com/saltgate/saltgate/minionshim/internal/route"
)

// maxEvents bounds one request. Salt 3008 takes about 8 ms to fire each event, and a longer list would keep one of the
// master's workers for more than the minute that a request may take.
const maxEvents = 1000

// storeReturn keeps a return for the master that published its job.
func (h *Handler) storeReturn(load salt.Map) error {
	jid := load.Get("jid").Text()
	if jid == "req" { // of salt-call or a schedule; the master makes the jid
		return h.store(outbox.Entry{Load: load.Pack()}, false)
	}
	h.Router.Returned(jid)
	err := h.storeFor(jid, load)
	if err == nil {
		h.Journal.Answered(jid)
	}
	return err
}

// storeFor keeps load for the master that published jid, or for any.
func (h *Handler) storeFor(jid string, load salt.Map) error {
	job := h.Journal.Find(jid)
	e := outbox.Entry{Load: load.Pack(), Bridge: job.Bridge}
	if load.Get("cmd").Text() != "_minion_event" {
		e.JID = jid
		e.Independent = job.Reserved.After(*h.lastEvent.Load())
	}
	return h.store(e, e.Bridge != "")
}

// storeEvents keeps events for the master whose job caused them, or for any.
func (h *Handler) storeEvents(caller *route.Caller, load salt.Map) error {
	if load.Get("events").IsList() && load.Get("pretag").Text() == "syndic/"+h.Self().Name.ID {
		return h.storeForwarded(load)
	}
	tag := load.Get("tag").Text()
	e := outbox.Entry{Start: tag == "minion_start" || tag == "salt/minion/"+h.Self().Name.ID+"/start"}
	if e.Start {
		if isRepeat := h.noteStart(tag); isRepeat {
			return nil
		}
	}
	bridge, pinned := caller.Master(load)
	for _, part := range inParts(load) {
		e.Load, e.Bridge = part.Pack(), bridge
		if err := h.store(e, pinned); err != nil {
			return err
		}
	}
	return nil
}

// noteStart lets one start event through for each outage, as a stock master would get. Whenever status.master says False,
// the daemon signs in again, and takes that for a start.
func (h *Handler) noteStart(tag string) (isRepeat bool) {
	outage := h.OutageSince()
	last, _ := h.starts.Swap(tag, outage)
	return !outage.IsZero() && last == outage
}

// inParts splits a long list of events.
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

func (h *Handler) store(e outbox.Entry, pinned bool) error {
	var id [sha256.Size]byte
	if e.JID != "" { // the minion sends a return again if the shim's answer was late or lost
		id = sha256.Sum256(e.Load)
	} else {
		rand.Read(id[:])
		h.lastEvent.Store(new(time.Now()))
	}
	e.ID = binary.BigEndian.Uint64(id[:]) | 1 // 0 means that a request is not from the outbox
	e.Stored = time.Now()
	if e.Bridge == "" {
		bridge, _ := h.View.Pick()
		e.Bridge = bridge.ID
	}
	return h.Outbox.Put(e, pinned)
}
