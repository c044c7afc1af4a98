package members

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// search returns when a bridge of the fleet last heard from each minion. It fails unless every bridge that runs has
// answered, and one of them has called the minions. A fleet that has no bridge has heard nobody.
func search(
	ctx context.Context, records *store.Store, fleet string, minions []record.Member, mayRun func(identity.Name) bool,
) (map[string]time.Time, error) {
	bridges := records.Roster.Manifest(fleet).Value.Bridges
	if len(bridges) == 0 {
		return nil, nil
	}
	silent := map[string]bool{}
	for _, b := range bridges {
		if mayRun(identity.NewName(identity.Bridge, fleet, b.ID)) {
			silent[b.ID] = true
		}
	}
	asked := bus.Search{Nonce: rand.Text()}
	for _, m := range minions {
		asked.Minions = append(asked.Minions, m.Name.ID)
	}
	answers, err := records.Conn.SubscribeSync(bus.Vouches(fleet, asked.Nonce))
	if err != nil {
		return nil, err
	}
	defer answers.Unsubscribe() //nolint:errcheck // it ends with the connection at the latest
	err = errors.Join(answers.SetPendingLimits(2*record.MaxBridges, 64<<20), records.Conn.Publish(bus.Searches(fleet), bus.Encode(asked)))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, bus.SearchTime+3*time.Second)
	defer cancel()
	heard, wereCalled := map[string]time.Time{}, false
	for len(silent) > 0 || !wereCalled {
		m, err := answers.NextMsgWithContext(ctx)
		if err != nil {
			const hint = "start a bridge of this release, beside a master that is up"
			return nil, fault.New(hint, "no bridge has called them, or these have not answered: %q", slices.Sorted(maps.Keys(silent)))
		}
		finding, err := bus.OpenFinding(m.Subject, m.Data, records.Roster.ActiveKey)
		if err != nil || finding.Nonce != asked.Nonce {
			continue
		}
		delete(silent, finding.Bridge)
		wereCalled = wereCalled || finding.HasCalled
		for _, id := range asked.Minions {
			if ago, ok := finding.Heard[id]; ok && time.Now().Add(-ago).After(heard[id]) {
				heard[id] = time.Now().Add(-ago)
			}
		}
	}
	return heard, nil
}
