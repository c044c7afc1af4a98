package fleet

import (
	"strconv"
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

func TestUnknownIDsMakeRoomForLaterOnes(t *testing.T) {
	var s unknownIDs
	for i := range maxUnknown {
		if _, evicted := s.add(strconv.Itoa(i)); evicted {
			t.Fatalf("there was no room for %d", i)
		}
	}
	if _, evicted := s.add("0"); evicted {
		t.Error("a repeat took a place")
	}
	if oldest, _ := s.add("late"); oldest != "0" {
		t.Errorf("%q made room", oldest)
	}
}
