package fleets

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/saltgate/saltgate/ca/internal/api"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

const (
	defaultHistoryBytes = 512 << 20
	minHistoryBytes     = 1 << 20
	// maxArchived keeps a fleet's record within one NATS message. It is 27 years of daily rotations.
	maxArchived = 10_000

	archiveLabel seal.Label = "archived sharing keys"
)

func (f fleet) historyBytes() int64 {
	if f.HistoryBytes == 0 {
		return defaultHistoryBytes
	}
	return f.HistoryBytes
}

func (s *Service) archived(name string, f fleet) (record.SharingKeys, error) {
	if f.Archive == nil {
		return record.SharingKeys{}, nil
	}
	plain, err := s.StoreKey.Derive(archiveLabel, []byte(name)).Open(archiveLabel, f.Archive)
	if err != nil {
		return nil, fmt.Errorf("the old keys of fleet %s are not under this ca/store.key: %w", name, err)
	}
	return pack.Decode[record.SharingKeys](plain)
}

// archive keeps what history and tokens need of secrets that leave the keyring, as those may last much longer than jobs.
func (s *Service) archive(name string, f *fleet, leaving record.Keyring) error {
	if len(leaving) == 0 {
		return nil
	}
	keys, err := s.archived(name, *f)
	if err != nil {
		return err
	}
	maps.Copy(keys, leaving.SharingKeys())
	epochs := slices.Sorted(maps.Keys(keys))
	for _, epoch := range epochs[:max(0, len(epochs)-maxArchived)] {
		delete(keys, epoch)
	}
	f.Archive = s.StoreKey.Derive(archiveLabel, []byte(name)).Seal(archiveLabel, pack.Encode(keys))
	return nil
}

// SharingKeys returns every key under which a fleet's masters may have stored something.
func (s *Service) SharingKeys(ctx context.Context, name string) (record.SharingKeys, error) {
	f, err := store.Get[fleet](ctx, s.Store, fleetKey(name))
	if err != nil {
		return nil, err
	}
	keys, err := s.archived(name, f.Value)
	if err != nil {
		return nil, err
	}
	ring, err := s.keyring(name, f.Value)
	maps.Copy(keys, ring.SharingKeys())
	return keys, err
}

// GiveSharingKeys answers a bridge that has met data which is older than its keyring.
func (s *Service) GiveSharingKeys(ctx context.Context, c *api.Call, _ caapi.None) (record.SharingKeys, error) {
	return s.SharingKeys(ctx, c.Caller.Fleet)
}
