package uplink

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/seal"
)

func TestASessionEndsWithinAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		offered, key, scope := newOffer(), seal.NewSecret(), sessionScope{bridge: "a"}
		grant, err := offered.box.Public().Seal("session", key[:])
		if err != nil {
			t.Fatal(err)
		}
		var s sessions
		time.Sleep(29 * time.Minute) // a gateway holds the reply back
		s.take(scope, offered, grant)
		if _, found := s.find(scope); !found {
			t.Error("it has ended too soon")
		}
		time.Sleep(31 * time.Minute)
		if _, found := s.find(scope); found {
			t.Error("it has not ended")
		}
	})
}

func TestAReplyWithNoGrantGivesNoSession(t *testing.T) {
	var s sessions
	s.take(sessionScope{}, newOffer(), nil)
	if _, found := s.find(sessionScope{}); found {
		t.Error("there is one")
	}
}
