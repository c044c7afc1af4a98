package minionshim

import (
	"context"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
)

func (s *shim) sendFacts(ctx context.Context) { s.facts.Run(ctx, factsWiring{s}, s.tally) }

// factsWiring connects the facts to the bridges.
type factsWiring struct{ shim *shim }

func (w factsWiring) Self() *identity.Credential { return w.shim.identity.Current() }

func (w factsWiring) Relinked() <-chan struct{} { return w.shim.view.Changed() }

func (w factsWiring) Send(ctx context.Context, signed message.SignedFacts, bridge string) error {
	_, err := w.shim.ask(ctx, &toAnyBridge{w.shim.view, bridge}, request{kind: message.KindFacts, body: signed})
	return err
}
