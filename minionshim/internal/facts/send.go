package facts

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

// resendEvery refills a NATS that has lost the facts.
const resendEvery = 24 * time.Hour

// Fleet is where facts go.
type Fleet interface {
	Self() *identity.Credential
	// Relinked is closed when the shim may have a new key, which voids what the old one signed.
	Relinked() <-chan struct{}
	// Send tries the given bridge first. It goes on until the facts are stored or refused, or ctx ends.
	Send(ctx context.Context, signed message.SignedFacts, bridge string) error
}

// Run sends each change until ctx ends.
func (s *Store) Run(ctx context.Context, fleet Fleet) {
	for ctx.Err() == nil {
		changed, relinked := s.changed.Next(), fleet.Relinked()
		for _, key := range s.keys() {
			if err := s.send(ctx, fleet, key); err != nil && ctx.Err() == nil {
				s.tally.Note("grains or mine not shared with all masters", err, "topic", key.Topic)
			}
		}
		select {
		case <-changed:
		case <-relinked:
		case <-time.After(time.Minute + retry.Upto(time.Minute)):
		case <-ctx.Done():
		}
	}
}

// keys returns the most urgent topic first.
func (s *Store) keys() []Key {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Keys(s.facts), func(a, b Key) int {
		return slices.Index(message.Topics(), a.Topic) - slices.Index(message.Topics(), b.Topic)
	})
}

func (s *Store) send(ctx context.Context, fleet Fleet, key Key) error {
	f, self := s.get(key), fleet.Self()
	signer := seal.PublicKeyOf(self.Key.Public())
	if f.Signer.Equal(signer) && time.Since(f.Sent).Abs() < resendEvery {
		return nil
	}
	name := identity.NewName(identity.Minion, self.Name.Fleet, key.ID)
	signed, err := message.Facts{Minion: name, Topic: key.Topic, Version: f.Serial, Load: f.Load, Changed: f.Changed}.Sign(self.Key)
	if err != nil {
		return err
	}
	refusal := fleet.Send(ctx, signed, f.bridge)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	s.markSent(key, f.Serial, signer)
	return refusal
}

func (s *Store) markSent(key Key, serial uint64, signer seal.PublicKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.facts[key]; f.Serial == serial {
		f.Sent, f.Signer = time.Now(), signer
		s.save(key, f)
	}
}
