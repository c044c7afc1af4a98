package uplink

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/seal"
)

func TestASessionEndsWithinAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		box, key, scope := seal.NewSecret().Box(), seal.NewSecret(), sessionScope{bridge: "a"}
		grant, err := box.Public().Seal("session", key[:])
		if err != nil {
			t.Fatal(err)
		}
		var s sessions
		s.take(scope, box, grant)
		time.Sleep(29 * time.Minute)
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
	s.take(sessionScope{}, seal.NewSecret().Box(), nil)
	if _, found := s.find(sessionScope{}); found {
		t.Error("there is one")
	}
}
