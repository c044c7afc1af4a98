package bridge

import (
	"context"
	"time"

	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

// fleetKeys is a manifest that lists this bridge, with its secrets opened.
type fleetKeys struct {
	manifest record.Record[record.Manifest]
	self     *identity.Credential // whose key the manifest names
	ring     record.Keyring
	boxes    map[uint32]seal.Box
}

func boxOf(self *identity.Credential) seal.Box { return seal.SecretOf(self.Key, "bridge box").Box() }

// openFleetKeys leaves no keys if the newest manifest gives this bridge none.
func (b *bridge) openFleetKeys() {
	b.opening.Lock()
	defer b.opening.Unlock()
	defer b.health.changed.Fire()
	m, self := b.roster.Manifest(b.name.Fleet), b.Identity.Current()
	ring, err := m.Value.OpenKeys(b.name.ID, boxOf(self))
	if err != nil {
		b.fleetKeys.Store(nil)
		return
	}
	keys := &fleetKeys{m.Record, self, ring, map[uint32]seal.Box{}}
	for epoch, secret := range ring {
		keys.boxes[epoch] = secret.Box()
	}
	b.fleetKeys.Store(keys)
}

// joinManifest asks the CA for the fleet's keys whenever the bridge has none:
// at its first start, and after a change of its own key.
func (b *bridge) joinManifest(ctx context.Context) {
	backoff := retry.Backoff{Min: 500 * time.Millisecond, Max: 10 * time.Second}
	for b.health.changed.Until(ctx, func() bool { return b.fleetKeys.Load() == nil }) == nil {
		err := b.Identity.Reload()
		if b.openFleetKeys(); err == nil && b.fleetKeys.Load() == nil {
			_, err = caapi.SetBox.Call(ctx, b.Identity.Client(), caapi.BoxRequest{Box: boxOf(b.Identity.Current()).Public()})
		}
		if b.note("cannot get the fleet's keys from the CA", err); err == nil {
			backoff.Reset()
		}
		if !backoff.Wait(ctx) {
			return
		}
	}
}
