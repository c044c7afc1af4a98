package bridge

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/bridge/internal/miniondata"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
)

// proxiesWait bounds how long a deltaproxy's pillar waits for its ids to reach the master.
const proxiesWait = 30 * time.Second

func (b *bridge) openData() {
	keys := func() miniondata.Keys {
		if keys := b.fleetKeys.Load(); keys != nil {
			return miniondata.Keys{Ring: keys.ring, Current: keys.manifest.Value.Epoch.Fleet}
		}
		return miniondata.Keys{}
	}
	b.data = miniondata.NewCopy(b.name.Fleet, b.conn, keys, fleetRoster{b}, b.tally)
	b.seeder = miniondata.NewSeeder(b.data, masterCache{b}, b.tally)
}

func (b *bridge) followData(ctx context.Context) { b.data.Run(ctx, b.seeder.Changed) }

var errSeeding = errors.New("its master is being given grains and mine")

func (b *bridge) seedMaster(ctx context.Context) {
	b.seeder.Run(ctx, func() { b.health.set(checkData, b.seeding()) })
}

func (b *bridge) seeding() error {
	if b.seeder.IsWhole() {
		return nil
	}
	return errSeeding
}

// storeFacts shares a minion's facts with all masters, this one included.
func (b *bridge) storeFacts(ctx context.Context, from string, signed message.SignedFacts) error {
	id, err := b.actingID(from, signed.Minion().ID)
	if err != nil {
		return err
	}
	said, err := b.data.Store(ctx, id, signed)
	if err == nil && said.Topic == message.Mine && b.health.state().up {
		b.seeder.AwaitMine(ctx, id, said.Version)
	}
	return err
}

// actingID returns the id that a request of the minion from goes under. Only a deltaproxy has more than its own.
func (b *bridge) actingID(from, claimed string) (string, error) {
	if claimed == from || claimed == "" || b.roster.Member(b.minion(from)).Mandate != identity.Proxies {
		return from, nil
	}
	if b.roster.Speaker(b.minion(claimed)).Name.ID != from {
		return "", fault.New("list it in the deltaproxy's pillar, under proxy:ids; `saltgate ca list` shows whose it is", "%.80q is not one of its ids", claimed)
	}
	return claimed, nil
}

// pillarServed does what follows from a pillar that the master has just rendered.
func (b *bridge) pillarServed(ctx context.Context, id string, load salt.Map, pillar salt.Value) {
	b.seeder.PillarServed(b.life, id, load, pillar)
	isDeltaproxy := b.roster.Member(b.minion(id)).Mandate == identity.Proxies
	if isDeltaproxy && miniondata.IsOwnPillar(load) && pillar.Get("proxy").IsMap() && pillar.Get("_errors") == nil {
		b.note("a deltaproxy's ids are not enrolled", b.enrolProxies(ctx, id, salt.ProxyIDs(pillar)), "minion", id)
	}
}

// enrolProxies returns once the master knows the ids, since the deltaproxy asks for their pillars next.
func (b *bridge) enrolProxies(ctx context.Context, parent string, ids []string) error {
	ctx, cancel := context.WithTimeout(ctx, proxiesWait)
	defer cancel()
	var known []string
	for _, m := range b.roster.Select(identity.Name{Role: identity.Minion, Fleet: b.name.Fleet}) {
		if m.Parent == parent && m.Exit == "" {
			known = append(known, m.Name.ID)
		}
	}
	if slices.Equal(slices.Sorted(slices.Values(known)), slices.Sorted(slices.Values(ids))) {
		return nil
	}
	_, err := caapi.SetProxies.Call(ctx, b.Identity.Client(), caapi.ProxiesRequest{Parent: parent, IDs: ids})
	isAwaited := func(id string) bool {
		m := b.roster.Member(b.minion(id))
		isOnItsWay := m.State == "" || m.Exit != "" || m.State == record.Active
		return isOnItsWay && !b.keys.IsFiled(id)
	}
	for err == nil && slices.ContainsFunc(ids, isAwaited) {
		retry.Sleep(ctx, 20*time.Millisecond)
		err = ctx.Err()
	}
	return err
}

// masterCache is the master as the seeder sees it.
type masterCache struct{ bridge *bridge }

func (c masterCache) Config() *saltconf.Master { return c.bridge.master.Config() }

func (c masterCache) IsFiled(id string) bool { return c.bridge.keys.IsFiled(id) }

func (c masterCache) WhileUp() context.Context { return c.bridge.health.whileUp() }

func (c masterCache) Request(ctx context.Context, id string, load salt.Map) (salt.Value, error) {
	release, err := c.bridge.turns.Turn(ctx, master.Queries, master.NoMinion+id)
	if err != nil {
		return nil, err
	}
	defer release()
	return c.bridge.master.Request(ctx, id, load)
}

func (c masterCache) Flush(ctx context.Context, banks map[string][]miniondata.Bank) error {
	var byMinion salt.Map
	for id := range banks {
		var names []salt.Value
		for _, bank := range banks[id] {
			names = append(names, salt.Str(bank))
		}
		byMinion = append(byMinion, salt.Field{Key: id, Value: salt.List(names...)})
	}
	_, err := c.wheel(ctx, "saltgate.flush", salt.Map{{Key: "banks", Value: byMinion.Pack()}})
	return err
}

func (c masterCache) Inventory(ctx context.Context) (map[miniondata.Bank][]string, error) {
	answer, err := c.wheel(ctx, "saltgate.inventory", nil)
	inventory := map[miniondata.Bank][]string{}
	for name, ids := range answer.Pairs() {
		bank := miniondata.Bank(name.Text())
		for id := range ids.Items() {
			inventory[bank] = append(inventory[bank], id.Text())
		}
	}
	return inventory, err
}

func (c masterCache) wheel(ctx context.Context, fun string, arguments salt.Map) (salt.Value, error) {
	if err := c.bridge.extension().InstallWheel(); err != nil {
		return nil, err
	}
	return c.bridge.master.Wheel(ctx, fun, arguments)
}
