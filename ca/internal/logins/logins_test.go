package logins

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

func TestAFleetThatRevokesWithoutEndCrowdsOutOnlyItsOwn(t *testing.T) {
	ca := testca.New(t)
	members, cut := roster.New(ca.Trust), time.Now()
	revoke := func(role identity.Role, fleet, id string) {
		cut = cut.Add(time.Second)
		m := record.Member{Name: identity.NewName(role, fleet, id), State: record.Revoked, Cuts: 1, LastCut: cut}
		key := record.MemberKey(m.Name)
		if err := members.Apply(key, testca.Sign(t, ca, key, 1, m)); err != nil {
			t.Fatal(err)
		}
	}
	revoke(identity.Admin, "", "admin")
	revoke(identity.Bridge, "quiet", "quiet")
	revoke(identity.Minion, "quiet", "minion")
	for i := range 10 {
		revoke(identity.Bridge, "loud", fmt.Sprint("loud", i))
	}
	revoked, leftOut := revocations(members, 4)
	var ids []string
	for _, r := range revoked {
		ids = append(ids, r.Name.ID)
	}
	if got := strings.Join(ids, " "); got != "loud9 quiet admin loud8" || leftOut != 8 {
		t.Errorf("it keeps %s, and leaves out %d", got, leftOut)
	}
}
