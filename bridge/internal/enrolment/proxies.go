package enrolment

import (
	"context"
	"slices"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/fleet"
	"github.com/saltgate/saltgate/bridge/internal/keydir"
	"github.com/saltgate/saltgate/bridge/internal/miniondata"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/salt"
)

// proxiesWait bounds how long a deltaproxy's pillar waits for its ids to reach the master.
const proxiesWait = 30 * time.Second

// Proxies enrols the ids that a deltaproxy's pillar lists.
type Proxies struct {
	CA     func() caapi.Client
	Roster *fleet.Roster
	KeyDir *keydir.Dir
	Tally  *tally.Tally
}

// PillarServed takes in a pillar that the master has rendered. For a deltaproxy it returns once the master knows the
// ids, since their pillars are asked for next.
func (p Proxies) PillarServed(ctx context.Context, id string, load salt.Map, pillar salt.Value) {
	if p.Roster.Minion(id).Mandate != identity.Proxies || !miniondata.IsOwnPillar(load) {
		return
	}
	if !pillar.Get("proxy").IsMap() || pillar.Get("_errors") != nil {
		return
	}
	if err := p.enrol(ctx, id, salt.ProxyIDs(pillar)); err != nil {
		p.Tally.Note("a deltaproxy's ids are not enrolled", err, "minion", id)
	}
}

func (p Proxies) enrol(ctx context.Context, parent string, ids []string) error {
	ctx, cancel := context.WithTimeout(ctx, proxiesWait)
	defer cancel()
	known := slices.Sorted(slices.Values(p.Roster.ProxiesOf(parent)))
	if slices.Equal(known, slices.Sorted(slices.Values(ids))) {
		return nil
	}
	_, err := caapi.SetProxies.Call(ctx, p.CA(), caapi.ProxiesRequest{Parent: parent, IDs: ids})
	for err == nil && slices.ContainsFunc(ids, p.isAwaited) {
		retry.Sleep(ctx, 20*time.Millisecond)
		err = ctx.Err()
	}
	return err
}

func (p Proxies) isAwaited(id string) bool {
	m := p.Roster.Minion(id)
	isOnItsWay := m.State == "" || m.Exit != "" || m.State == record.Active
	return isOnItsWay && !p.KeyDir.IsFiled(id)
}
