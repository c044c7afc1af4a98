package fleet

import (
	"testing"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/seal"
	"github.com/saltgate/saltgate/internal/salt"
)

func TestNoJobIsSealedWithoutItsEpochsKey(t *testing.T) {
	key, err := identity.NewKey()
	if err != nil {
		t.Fatal(err)
	}
	keys := Keys{Self: &identity.Credential{Key: key}, Ring: record.Keyring{1: seal.NewSecret()}}
	if _, err := keys.SealJob(&message.JobHead{Epoch: record.Epoch{Fleet: 1}}, salt.Map{}); err != nil {
		t.Errorf("with a key: %v", err)
	}
	if _, err := keys.SealJob(&message.JobHead{Epoch: record.Epoch{Fleet: 2}}, salt.Map{}); err == nil {
		t.Error("a job was sealed under an empty key")
	}
}
