package record_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/protocol/wire"
)

func bridge(id string, box seal.Box) record.Member {
	return record.Member{Name: identity.NewName(identity.Bridge, "", id), Key: make([]byte, 65), Box: box.Public()}
}

func TestOnlyListedBridgesGetTheKeys(t *testing.T) {
	a, b := seal.NewSecret().Box(), seal.NewSecret().Box()
	keys := record.Keyring{1: seal.NewSecret(), 2: seal.NewSecret()}
	m := record.Manifest{Epoch: record.Epoch{Fleet: 2}}
	check(t, m.SetKeys(keys, []record.Member{bridge("a", a), bridge("b", b)}))
	if got, err := m.OpenKeys("b", b); err != nil || !maps.Equal(got, keys) {
		t.Errorf("got %v, %v", got, err)
	}
	if !slices.Equal(m.RequestKey, keys[2].Box().Public()) {
		t.Error("the request key is not of the current secret")
	}
	if _, err := m.OpenKeys("a", b); err == nil {
		t.Error("one bridge opened another's entry")
	}

	removed := m.Bridges[1]
	keys[3], m.Epoch.Fleet = seal.NewSecret(), 3
	check(t, m.SetKeys(keys, []record.Member{bridge("a", a)}))
	if _, err := m.OpenKeys("b", b); err == nil {
		t.Error("a removed bridge got the keys")
	}
	m.Bridges = append(m.Bridges, removed)
	if _, err := m.OpenKeys("b", b); err == nil {
		t.Error("the old secret opened the new keyring")
	}
}

func TestEachEpochHasItsOwnJobKey(t *testing.T) {
	keys := record.Keyring{1: seal.NewSecret(), 2: seal.NewSecret()}
	seen := map[seal.Secret]bool{keys[1]: true, keys[2]: true}
	for _, epoch := range []record.Epoch{{Fleet: 1}, {Fleet: 1, Job: 1}, {Fleet: 2}} {
		key, ok := keys.JobKey(epoch)
		if !ok || seen[key] {
			t.Errorf("%+v has no key of its own", epoch)
		}
		seen[key] = true
	}
	if _, ok := keys.JobKey(record.Epoch{Fleet: 3}); ok {
		t.Error("an unknown secret gave a key")
	}
}

func TestAManifestExpires(t *testing.T) {
	m := record.Manifest{Expires: time.Unix(1_900_000_000, 0)}
	check(t, m.Fresh(m.Expires))
	if err := m.Fresh(m.Expires.Add(time.Second)); fault.Hint(err) == "" {
		t.Errorf("got %v", err)
	}
}

func TestTheLargestManifestFitsAFrame(t *testing.T) {
	keys, box := record.Keyring{}, seal.NewSecret().Box()
	for i := range uint32(record.MaxSecrets) {
		keys[1<<31+i] = seal.NewSecret()
	}
	var bridges []record.Member
	for i := range record.MaxBridges {
		bridges = append(bridges, bridge(fmt.Sprintf("%0255d", i), box))
	}
	m := record.Manifest{
		Fleet: strings.Repeat("f", 63),
		Epoch: record.Epoch{Fleet: 1 << 31},
		URLs:  slices.Repeat([]string{strings.Repeat("u", 300)}, 32),
	}
	check(t, m.SetKeys(keys, bridges))
	frame := wire.Frame{Manifest: testca.Sign(t, testca.New(t), record.ManifestKey(m.Fleet), 1<<60, m)}
	if size := len(frame.Encode()); size > wire.MaxFrame {
		t.Errorf("it takes %d bytes", size)
	}
}
