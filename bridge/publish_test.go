package bridge

import (
	"testing"

	"github.com/saltgate/saltgate/internal/identity"
	"github.com/saltgate/saltgate/internal/message"
	"github.com/saltgate/saltgate/internal/record"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/seal"
)

func TestNoJobIsSealedWithoutItsEpochsKey(t *testing.T) {
	key, err := identity.NewKey()
	if err != nil {
		t.Fatal(err)
	}
	keys := fleetKeys{self: &identity.Credential{Key: key}, ring: record.Keyring{1: seal.NewSecret()}}
	if _, err := keys.sealJob(&message.JobHead{Epoch: record.Epoch{Fleet: 1}}, salt.Map{}); err != nil {
		t.Errorf("with a key: %v", err)
	}
	if _, err := keys.sealJob(&message.JobHead{Epoch: record.Epoch{Fleet: 2}}, salt.Map{}); err == nil {
		t.Error("a job was sealed under an empty key")
	}
}
