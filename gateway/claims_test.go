package gateway

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// A gateway that thaws reads the pings of a shim that has long been killed, and takes one for the answer to its probe.
func TestOnlyAHostThatKeepsAnsweringHasHadTheJobs(t *testing.T) {
	for answers, want := range map[int]string{1: "ab", 2: ""} {
		synctest.Test(t, func(t *testing.T) {
			g := &gateway{tally: tally.New(slog.New(slog.DiscardHandler)), sighted: sightings{pending: map[identity.Name]*bus.Sighting{}}}
			s := joined(t, logOf(t, "ab", toAll), 0, 9)
			s.g, s.info.Since = g, time.Now()
			for range answers {
				g.meetRival(s, bus.Join{Instance: "earlier", Holds: true, Alive: true})
				time.Sleep(claimEvery)
			}
			wantDue(t, "on standby", s, "")
			time.Sleep(standbyTime)
			g.grantClaim(s, time.Now())
			wantDue(t, "once the other has gone", s, want)
		})
	}
}
