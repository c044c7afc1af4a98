// Package admin answers an operator's questions from what is on the bus.
package admin

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/base/retry"
	"github.com/saltgate/saltgate/internal/base/tally"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/enrol"
	"github.com/saltgate/saltgate/internal/shared/presence"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

// rollCallTime is how long parts on the roster have to say that they are alive.
const rollCallTime = time.Second

// Console is an admin's connection, with the roster as it was on opening.
type Console struct {
	watched  bool
	conn     *bus.Conn
	roster   *roster.Roster
	presence presence.Table

	mu      sync.Mutex
	bridges map[identity.Name]heard
}

type heard struct {
	advert bus.BridgeAdvert
	at     time.Time
}

func newConsole(trust *identity.Trust) *Console {
	c := &Console{roster: roster.New(trust), bridges: map[identity.Name]heard{}}
	c.roster.OnMember = func(_, now record.Member) {
		if now.State == "" {
			c.presence.Forget(now.Name)
		}
	}
	return c
}

// Open connects as self.
func Open(ctx context.Context, urls []string, self *enrol.Keeper, log *slog.Logger) (*Console, error) {
	dial, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	conn, err := bus.Connect(dial, urls, self.Current, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	self.ReachedNATS(conn.ConnectedUrl())
	c := newConsole(self.Current().Trust)
	c.conn = conn
	if err := conn.Scan(ctx, c.roster.Reader(bus.Any, tally.New(log), nil)); err != nil {
		conn.Close()
		return nil, err
	}
	return c, nil
}

// Close ends the connection.
func (c *Console) Close() { c.conn.Close() }

func (c *Console) checkFleet(fleet string) error {
	if fleet != "" && !slices.Contains(c.roster.Fleets(), fleet) {
		return fault.New("see `saltgate ca fleet`", "there is no fleet %.80q", fleet)
	}
	return nil
}

func (c *Console) active(role identity.Role) []record.Member {
	return slices.DeleteFunc(c.roster.Select(identity.Name{Role: role}), func(m record.Member) bool { return m.State != record.Active })
}

// listen takes in adverts from now on, and asks for them.
func (c *Console) listen() error {
	if _, err := c.conn.Subscribe(bus.Gateways, func(m *nats.Msg) { c.presence.Hear(m.Data) }); err != nil {
		return err
	}
	if _, err := c.conn.Subscribe(bus.Bridges(bus.Any), c.hearBridge); err != nil {
		return err
	}
	return c.conn.Publish(bus.RollCall, nil)
}

func (c *Console) hearBridge(m *nats.Msg) {
	if a, err := bus.OpenBridgeAdvert(m.Subject, m.Data, c.roster.ActiveKey); err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.bridges[identity.NewName(identity.Bridge, bus.FleetOf(m.Subject), a.Bridge.ID)] = heard{a, time.Now()}
	}
}

// rollCall returns once every gateway and bridge has answered, or the time is up.
func (c *Console) rollCall(ctx context.Context) error {
	err := c.listen()
	expected := len(c.active(identity.Gateway)) + len(c.active(identity.Bridge))
	wait, cancel := context.WithTimeout(ctx, rollCallTime)
	defer cancel()
	if err == nil {
		retry.Until(wait, 5*time.Millisecond, func() bool { return len(c.presence.Gateways())+len(c.heardBridges()) >= expected })
	}
	return err
}

func (c *Console) heardBridges() map[identity.Name]bus.BridgeAdvert {
	c.mu.Lock()
	defer c.mu.Unlock()
	live := map[identity.Name]bus.BridgeAdvert{}
	for name, h := range c.bridges {
		if !h.advert.Gone && time.Since(h.at) < bus.AdvertLife {
			live[name] = h.advert
		}
	}
	return live
}
