package minionshim

import (
	"context"
	"path/filepath"

	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/wire"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/outbox"
)

// OutboxEntry describes a return or an event that no master has taken.
type OutboxEntry = outbox.Summary

// ListOutbox describes the outbox of the shim in dir, running or not.
func ListOutbox(dir string) ([]OutboxEntry, error) {
	if _, err := readSettings(dir); err != nil {
		return nil, err
	}
	return outbox.List(filepath.Join(dir, outboxDir))
}

// ResendSetAside has the shim in dir send these entries again, or all that it has set aside. It returns their count.
func ResendSetAside(dir string, numbers []uint64) (int, error) {
	if _, err := readSettings(dir); err != nil {
		return 0, err
	}
	return outbox.Resend(filepath.Join(dir, outboxDir), numbers)
}

// DeleteSetAside deletes these entries, or all that the shim in dir has set aside. It returns their count.
func DeleteSetAside(dir string, numbers []uint64) (int, error) {
	if _, err := readSettings(dir); err != nil {
		return 0, err
	}
	return outbox.Delete(filepath.Join(dir, outboxDir), numbers)
}

func (s *shim) openOutbox() (*outbox.Outbox, error) {
	return outbox.Open(outbox.Config{
		Dir: filepath.Join(s.Dir, outboxDir), Limit: s.OutboxSize,
		Masters: outboxWiring{s}, Returns: outboxWiring{s}, Log: s.Log, Tally: s.tally,
	})
}

// outboxWiring connects the outbox to the bridges and to the journal.
type outboxWiring struct{ shim *shim }

func (w outboxWiring) Choose(ctx context.Context, id string, pinned, moveOn bool) (wire.Bridge, error) {
	return w.shim.destination(ctx, id, pinned, moveOn)
}

func (w outboxWiring) Send(ctx context.Context, bridge wire.Bridge, e outbox.Entry) (message.Reply, error) {
	published := w.shim.journal.Find(e.JID).Bridge != ""
	return w.shim.exchange(ctx, bridge, request{kind: message.KindSalt, body: dated(e), outbox: e.ID, start: e.Start, receipt: published})
}

func (w outboxWiring) WasTaken(e outbox.Entry) bool {
	return w.shim.journal.Find(e.JID).ReturnID == e.ID
}

func (w outboxWiring) NoteTaken(e outbox.Entry, reply message.Reply) error {
	load, _ := salt.ParseMap(e.Load)                                           // a master has read it
	if load.Get("resource_id") != nil || w.shim.idOf(load) != w.shim.name.ID { // the bridge reports on those ids
		return nil
	}
	var retcode *int64
	if code, ok := load.Get("retcode").Int(); ok {
		retcode = &code
	}
	return w.shim.journal.Returned(e.JID, e.ID, retcode, reply.Receipted)
}
