package trust

import (
	"crypto/rand"
	"crypto/rsa"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/tunnel"
)

func TestAStrangerLearnsNoIDAndNoFleet(t *testing.T) {
	l := labtest.Site(t, 1)
	issue(l, identity.Minion, "taken")
	issue(l, identity.Minion, "gone")
	l.Admin("ca", "revoke", "gone")
	l.Admin("fleets", "create", "paused")
	l.Admin("fleets", "suspend", "paused")
	pin, err := enrol.Pin(l.Admin("ca", "fingerprint"), "")
	l.Check(err)
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	l.Check(err)
	answerTo := func(fleet, id string, trial time.Duration) string {
		err := enrol.Request{
			Token: pin, Role: identity.Minion, Route: caapi.Route{Addresses: []string{l.URL}, Dial: tunnel.Dialer{}.Relay}, Impatient: true,
			Proof: enrol.MinionKey(key, caapi.MinionProof{Fleet: fleet, ID: id, Trial: trial}),
		}.Rehearse(t.Context())
		return strings.ReplaceAll(fmt.Sprint(err, fault.Hint(err)), identity.NewName(identity.Minion, fleet, id).String(), "NAME")
	}
	for _, trial := range []time.Duration{0, time.Minute} { // a request, and an adoption
		usual := answerTo(labtest.Fleet, "free", trial)
		if !strings.Contains(usual, "NAME") {
			t.Fatalf("a free id gets: %s", usual)
		}
		for _, c := range [][2]string{{labtest.Fleet, "taken"}, {labtest.Fleet, "gone"}, {"nowhere", "free"}, {"paused", "free"}} {
			if got := answerTo(c[0], c[1], trial); got != usual {
				t.Errorf("%q gets: %s\nand a free id: %s", c, got, usual)
			}
		}
	}
	audit := l.Admin("ca", "audit")
	for _, truth := range []string{"enrolled already", `no fleet "nowhere"`, "is suspended"} {
		if !strings.Contains(audit, truth) {
			t.Errorf("the audit log does not tell the admin %q:\n%s", truth, audit)
		}
	}
}
