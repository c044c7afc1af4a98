// nats-server races with itself as it compares its old resolver with the new one. So `make test` runs this without the detector.

//go:build !race

package natsd_test

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/natsd"
)

func TestANodeReadsANewFileAndGoesOnTakingRevocations(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1)
	s.start(0)
	written := time.Now().Unix()
	supply(t, s.ca, s.addr(0), 10)
	first := s.ca.Issue(t, gatewayName)
	eventually(t, func() error { return tryLogIn(t, first, s.addr(0)) })
	held, err := logIn(t, first, s.addr(0))
	check(t, err)

	eventually(t, func() error {
		if time.Now().Unix() == written {
			return errors.New("a file with the time in it would not differ yet")
		}
		return nil
	})
	check(t, os.Rename(writeFile(t, s.nodes[0]), s.files[0]))
	check(t, s.running[0].Reload())
	check(t, held.Flush())

	// The longest list that the CA sends has room, and ends only the logins of a member's earlier keys.
	revoked := []natsd.Revocation{{Name: gatewayName, Keys: 1}}
	for i := range natsd.MaxRevocations - 1 {
		revoked = append(revoked, natsd.Revocation{Name: identity.NewName(identity.Bridge, "b", fmt.Sprint(i)), Keys: natsd.AllKeys})
	}
	supply(t, s.ca, s.addr(0), 11, revoked...)
	awaitRefusal(t, first, s.addr(0))
	if held.Flush() == nil {
		t.Error("the old key's connection is still open")
	}
	login, err := accounts.Login(record.Member{Name: gatewayName, Cuts: 1}, time.Now().Add(time.Hour))
	check(t, err)
	check(t, tryLogIn(t, s.ca.Issue(t, gatewayName).WithLogin(login), s.addr(0)))
}
