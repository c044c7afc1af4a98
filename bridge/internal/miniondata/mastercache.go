package miniondata

import (
	"context"

	"github.com/saltgate/saltgate/bridge/internal/health"
	"github.com/saltgate/saltgate/bridge/internal/keydir"
	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/saltconf"
)

// MasterCache reaches a real master's cache. It is a Master.
type MasterCache struct {
	Client *master.Client
	Turns  *master.Scheduler
	KeyDir *keydir.Dir
	Health *health.Monitor
	// CallWheel runs a function of Saltgate's wheel module.
	CallWheel func(ctx context.Context, fun string, arguments salt.Map) (salt.Value, error)
}

// Config implements Master.
func (c MasterCache) Config() *saltconf.Master { return c.Client.Config() }

// IsFiled implements Master.
func (c MasterCache) IsFiled(id string) bool { return c.KeyDir.IsFiled(id) }

// WhileUp implements Master.
func (c MasterCache) WhileUp() context.Context { return c.Health.WhileUp() }

// Request implements Master.
func (c MasterCache) Request(ctx context.Context, id string, load salt.Map) (salt.Value, error) {
	release, err := c.Turns.Turn(ctx, master.Queries, master.NoMinion+id)
	if err != nil {
		return nil, err
	}
	defer release()
	return c.Client.Request(ctx, id, load)
}

// Flush implements Master.
func (c MasterCache) Flush(ctx context.Context, banks map[string][]Bank) error {
	var byMinion salt.Map
	for id := range banks {
		var names []salt.Value
		for _, bank := range banks[id] {
			names = append(names, salt.Str(bank))
		}
		byMinion = append(byMinion, salt.Field{Key: id, Value: salt.List(names...)})
	}
	_, err := c.CallWheel(ctx, "saltgate.flush", salt.Map{{Key: "banks", Value: byMinion.Pack()}})
	return err
}

// Inventory implements Master.
func (c MasterCache) Inventory(ctx context.Context) (map[Bank][]string, error) {
	answer, err := c.CallWheel(ctx, "saltgate.inventory", nil)
	inventory := map[Bank][]string{}
	for name, ids := range answer.Pairs() {
		bank := Bank(name.Text())
		for id := range ids.Items() {
			inventory[bank] = append(inventory[bank], id.Text())
		}
	}
	return inventory, err
}
