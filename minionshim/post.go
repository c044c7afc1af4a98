package minionshim

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/wire"
	"github.com/saltgate/saltgate/minionshim/internal/outbox"
)

func (s *shim) enqueue(load salt.Map) error {
	if s.absorbProbe(load) {
		return nil
	}
	switch cmd, jid := load.Get("cmd").Text(), load.Get("jid").Text(); {
	case cmd == "_syndic_return", load.Get("events").IsList() && load.Get("pretag").Text() == "syndic/"+s.name.ID:
		return s.enqueueForwarded(load)
	case cmd == "_return" && jid != "req":
		return s.enqueueFor(jid, load)
	}
	// The progress of a state run is for whoever started it.
	if jid, _, ok := strings.Cut(strings.TrimPrefix(load.Get("tag").Text(), "salt/job/"), "/prog/"); ok && load.Get("cmd").Text() == "_minion_event" {
		return s.enqueueFor(jid, load)
	}
	return s.enqueueFor("", load)
}

// enqueueFor stores load for the master that published jid, or for any.
func (s *shim) enqueueFor(jid string, load salt.Map) error {
	l := outbox.Entry{Load: load.Pack(), Stored: time.Now(), Bridge: s.journal.Find(jid).Bridge}
	var id [sha256.Size]byte
	rand.Read(id[:])
	if tag := load.Get("tag").Text(); load.Get("cmd").Text() == "_minion_event" {
		l.Start = tag == "minion_start" || tag == "salt/minion/"+s.name.ID+"/start"
	} else if jid != "" {
		// The minion sends a return again if the shim's answer was late or lost.
		id, l.JID = sha256.Sum256(l.Load), jid
	}
	l.ID = binary.BigEndian.Uint64(id[:]) | 1
	firm := l.Bridge != ""
	if !firm {
		bridge, _ := s.view.pick(readyMaster)
		l.Bridge = bridge.ID
	}
	return s.outbox.Put(l, firm)
}

// destination waits for the bridge with id, or for leave to choose another.
// With moveOn, any other that is ready comes first.
func (s *shim) destination(ctx context.Context, id string, firm, moveOn bool) (wire.Bridge, error) {
	if moveOn {
		s.view.shun(id)
	}
	for ctx.Err() == nil {
		changed := s.view.changed.Next()
		bridge := s.view.find(id)
		other, ok := s.view.pick(readyMaster)
		switch {
		case ok && moveOn:
			return other, nil
		case bridge.Ready || bridge.Up && firm:
			return bridge, nil
		case ok && (!firm || id == "" || s.view.downFor(id) > outbox.BridgeGrace):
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
