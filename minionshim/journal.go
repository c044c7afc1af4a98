package minionshim

import (
	"context"

	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/message"
)

func (s *shim) runJournal(ctx context.Context) { s.journal.Run(ctx, journalWiring{s}, s.tally) }

// journalWiring connects the journal to the bridges and to the outbox.
type journalWiring struct{ shim *shim }

func (w journalWiring) StoreReceipts(ctx context.Context, receipts []message.Receipt) error {
	_, err := w.shim.ask(ctx, &toAnyBridge{view: w.shim.view}, request{kind: message.KindReceipts, body: pack.Encode(receipts)})
	return err
}

func (w journalWiring) ReturnsUnderWay() bool {
	_, ready := w.shim.view.Pick()
	return ready && w.shim.outbox.Size().Waiting > 0
}
