package record

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/pack"
	"github.com/saltgate/saltgate/internal/protocol/seal"
)

// These bounds keep a manifest within one frame.
const (
	MaxBridges = 100
	MaxSecrets = 200
)

// Epoch names a job key. Fleet numbers the fleet's secrets, and Job the job keys that are derived from them.
// Both rise, and follow the clock.
type Epoch struct {
	Fleet uint32 `msgpack:"fleet"`
	Job   uint32 `msgpack:"job"`
}

// Manifest is everything that a shim needs to trust its fleet's bridges.
type Manifest struct {
	Fleet      string        `msgpack:"fleet"`
	Expires    time.Time     `msgpack:"expires"`
	URLs       []string      `msgpack:"urls"`
	JobExpiry  time.Duration `msgpack:"job_expiry"`
	Epoch      Epoch         `msgpack:"epoch"`
	RequestKey seal.BoxKey   `msgpack:"request_key"`
	Bridges    []Bridge      `msgpack:"bridges"`
	// Spread says that the masters share their files and pillar, so any of them may serve a job.
	Spread bool `msgpack:"spread,omitempty"`
	// Keyring is sealed under the current secret. Bridges get their keys with
	// the manifest, so no shim is ever ahead of them while `ca` is down.
	Keyring []byte `msgpack:"keyring"`

	State  FleetState `msgpack:"state,omitempty"`
	Quotas Quotas     `msgpack:"quotas,omitempty"`
	// ShutOut says that NATS refuses the fleet's bridges for now, as they have flooded it.
	ShutOut bool `msgpack:"shut_out,omitempty"`
	// Cuts sums up whose keys had lost their standing by CutsAt, so that NATS cannot hide one of those from a bridge.
	Cuts   []byte    `msgpack:"cuts,omitempty"`
	CutsAt time.Time `msgpack:"cuts_at,omitempty"`
}

// FleetState is a fleet's standing. It is empty for one that is served.
type FleetState string

// The states in which a fleet is not served.
const (
	FleetSuspended FleetState = "suspended"
	FleetDeleted   FleetState = "deleted"
)

// Check reports why a fleet in that state is not served.
func (s FleetState) Check(fleet string) error {
	switch s {
	case "":
		return nil
	case FleetSuspended:
		return fault.Suspended.New("an admin ends that with `saltgate fleets resume`", "the fleet %s is suspended", fleet)
	}
	return fault.Revoked.New("use another fleet", "the fleet %s has been deleted", fleet)
}

// Bridge is a bridge that may command the fleet.
type Bridge struct {
	ID     string         `msgpack:"id"`
	Key    seal.PublicKey `msgpack:"key"`
	Secret []byte         `msgpack:"secret"` // the current one, sealed to its box
}

// ManifestKey is the key of a fleet's manifest.
func ManifestKey(fleet string) string { return "roster." + fleet + ".manifest" }

// Bridge returns the entry of the bridge with id.
func (m Manifest) Bridge(id string) (Bridge, bool) {
	for _, b := range m.Bridges {
		if b.ID == id {
			return b, true
		}
	}
	return Bridge{}, false
}

// Fresh reports why the manifest can no longer be relied on.
func (m Manifest) Fresh(now time.Time) error {
	if now.After(m.Expires) {
		return fault.Manifest.New("start `ca`", "the fleet's manifest expired at %s, and it is %s",
			fault.Time(m.Expires), fault.Time(now))
	}
	return nil
}

// Keyring is a fleet's secrets by Epoch.Fleet: the current one, and those that
// a waiting job may still need.
type Keyring map[uint32]seal.Secret

const (
	secretLabel  seal.Label = "fleet secret"
	keyringLabel seal.Label = "keyring"
	jobKeyLabel  seal.Label = "job key"
	sharingLabel seal.Label = "sharing key"
)

// SharingKeys seal what a fleet's masters share, by Epoch.Fleet. No minion gets one.
type SharingKeys map[uint32]seal.Secret

// SharingKeys derives one from each secret.
func (k Keyring) SharingKeys() SharingKeys {
	keys := SharingKeys{}
	for epoch, secret := range k {
		keys[epoch] = secret.Derive(sharingLabel, nil)
	}
	return keys
}

// JobKey derives the key of an epoch.
func (k Keyring) JobKey(e Epoch) (seal.Secret, bool) {
	secret, ok := k[e.Fleet]
	if !ok {
		return seal.Secret{}, false
	}
	return secret.Derive(jobKeyLabel, binary.BigEndian.AppendUint32(nil, e.Job)), true
}

// SetKeys fills in the manifest's keys, and lists bridges as their holders.
func (m *Manifest) SetKeys(keys Keyring, bridges []Member) error {
	secret := keys[m.Epoch.Fleet]
	m.RequestKey = secret.Box().Public()
	m.Keyring = secret.Derive(keyringLabel, nil).Seal(keyringLabel, pack.Encode(keys))
	m.Bridges = nil
	for _, b := range bridges {
		sealed, err := b.Box.Seal(secretLabel, secret[:])
		if err != nil {
			return err
		}
		m.Bridges = append(m.Bridges, Bridge{b.Name.ID, b.Key, sealed})
	}
	return nil
}

// OpenKeys returns the keyring to the bridge with id and box.
func (m Manifest) OpenKeys(id string, box seal.Box) (Keyring, error) {
	b, ok := m.Bridge(id)
	if !ok {
		return nil, errors.New("this bridge is not on the fleet's manifest")
	}
	secret, err := box.Open(secretLabel, b.Secret)
	if err != nil || len(secret) != len(seal.Secret{}) {
		return nil, errors.New("the fleet's secret is sealed to another key of this bridge")
	}
	plain, err := seal.Secret(secret).Derive(keyringLabel, nil).Open(keyringLabel, m.Keyring)
	if err != nil {
		return nil, err
	}
	return pack.Decode[Keyring](plain)
}
