// Package admin answers people's questions from what is on the bus. The CA does that for its API. The doctor and the
// status page ask NATS themselves, as does an admin while the CA is down.
package admin

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"golang.org/x/sync/errgroup"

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

// Console answers one caller's questions.
type Console struct {
	watched  bool
	release  []func() // what Close does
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
	c.release = append(c.release, conn.Close)
	if err := conn.Scan(ctx, c.roster.Reader(bus.Any, tally.New(log), nil)); err != nil {
		conn.Close()
		return nil, err
	}
	return c, nil
}

// Over returns a console that uses a part's own connection and roster.
func Over(conn *bus.Conn, members *roster.Roster) *Console {
	return &Console{conn: conn, roster: members, bridges: map[identity.Name]heard{}}
}

// Close gives up what the console has of NATS.
func (c *Console) Close() {
	for _, release := range c.release {
		release()
	}
}

// mistake marks a question that has no answer, apart from one that cannot be answered now.
type mistake struct{ error }

func (m mistake) Unwrap() error { return m.error }

func newMistake(hint, format string, args ...any) error {
	return mistake{fault.New(hint, format, args...)}
}

// IsMistake reports whether asking again will not help.
func IsMistake(err error) bool {
	_, is := errors.AsType[mistake](err)
	return is
}

func (c *Console) checkFleet(fleet string) error {
	if fleet != "" && c.roster.Manifest(fleet).Version == 0 {
		return newMistake("see `saltgate fleets list`", "there is no fleet %.80q", fleet)
	}
	return nil
}

// active returns the members of a role, in one fleet or in all.
func (c *Console) active(role identity.Role, fleet string) []record.Member {
	all := c.roster.Select(identity.Name{Role: role, Fleet: fleet})
	return slices.DeleteFunc(all, func(m record.Member) bool { return m.State != record.Active })
}

// served returns one fleet, or all, unless it has been deleted and so has no streams.
func (c *Console) served(fleet string) []string {
	return slices.DeleteFunc(c.roster.Fleets(), func(name string) bool {
		return fleet != "" && name != fleet || c.roster.Manifest(name).Value.State == record.FleetDeleted
	})
}

// scanAll reads a stream of each of some fleets. Several of the readers run at once.
func (c *Console) scanAll(ctx context.Context, fleets []string, readerOf func(fleet string) bus.Reader) error {
	scans, ctx := errgroup.WithContext(ctx)
	scans.SetLimit(8)
	for _, fleet := range fleets {
		scans.Go(func() error { return c.conn.Scan(ctx, readerOf(fleet)) })
	}
	return scans.Wait()
}

// listen takes in adverts from now on, and asks for them.
func (c *Console) listen(fleet string) error {
	gateways, err := c.conn.Subscribe(bus.Gateways, func(m *nats.Msg) { c.presence.Hear(m.Data) })
	if err != nil {
		return err
	}
	c.release = append(c.release, func() { _ = gateways.Unsubscribe() }) // it ends with the connection at the latest
	bridges, err := c.conn.HearBridges(cmp.Or(fleet, bus.Any), c.roster.ActiveKey, c.hearBridge)
	if err != nil {
		return err
	}
	c.release = append(c.release, func() { _ = bridges.Unsubscribe() })
	return c.conn.Publish(bus.RollCall(cmp.Or(fleet, identity.NoFleet)), nil)
}

func (c *Console) hearBridge(fleet string, advert bus.BridgeAdvert, err error) {
	if err != nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bridges[identity.NewName(identity.Bridge, fleet, advert.Bridge.ID)] = heard{advert, time.Now()}
}

// rollCall returns once every gateway and bridge has answered, or the time is up.
func (c *Console) rollCall(ctx context.Context, fleet string) error {
	err := c.listen(fleet)
	expected := len(c.active(identity.Gateway, "")) + len(c.active(identity.Bridge, fleet))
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
