package fleet

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/shared/sealed"
)

const (
	// manifestLag is how long another bridge may have a new key before this one.
	manifestLag = 2 * time.Second
	// askAgainAfter bounds what data under a lost key costs the CA.
	askAgainAfter = 10 * time.Second
)

// SharingKeys implements sealed.Keys. It asks the CA for those that are older than the keyring.
type SharingKeys struct {
	Keyring *Keyring

	mu       sync.Mutex
	archived record.SharingKeys
	asked    time.Time
	failure  error // of that call
}

// Newest implements sealed.Keys.
func (s *SharingKeys) Newest() (uint32, seal.Secret, error) {
	keys := s.Keyring.Current()
	if keys == nil {
		return 0, seal.Secret{}, ErrNoKeys
	}
	epoch := keys.Manifest.Value.Epoch.Fleet
	key, ok := keys.Sharing[epoch]
	if !ok {
		return 0, key, ErrNoKeys
	}
	return epoch, key, nil
}

// Of implements sealed.Keys.
func (s *SharingKeys) Of(ctx context.Context, epoch uint32) (seal.Secret, error) {
	if keys := s.Keyring.Current(); keys != nil && keys.Has(epoch) {
		return keys.Sharing[epoch], nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	_, isKnown := s.archived[epoch]
	if !isKnown && time.Since(s.asked) > askAgainAfter {
		if keys := s.awaitManifest(ctx, epoch); keys != nil && keys.Has(epoch) {
			return keys.Sharing[epoch], nil
		}
		s.ask(ctx)
	}
	key, isKnown := s.archived[epoch]
	switch {
	case isKnown:
		return key, nil
	case s.failure != nil:
		return key, fmt.Errorf("%w: %w", sealed.ErrKeysAway, s.failure)
	}
	return key, sealed.ErrNoKey
}

func (s *SharingKeys) awaitManifest(ctx context.Context, epoch uint32) *Keys {
	ctx, cancel := context.WithTimeout(ctx, manifestLag)
	defer cancel()
	hasCome := func() bool {
		keys := s.Keyring.Current()
		return keys != nil && keys.Manifest.Value.Epoch.Fleet >= epoch
	}
	_ = s.Keyring.roster.changed.Until(ctx, hasCome) // the caller looks again
	return s.Keyring.Current()
}

func (s *SharingKeys) ask(ctx context.Context) {
	keys, err := caapi.SharingKeys.Call(ctx, s.Keyring.identity.Client(), caapi.None{})
	s.asked = time.Now()
	s.failure = err
	if err == nil {
		s.archived = keys
	}
}
