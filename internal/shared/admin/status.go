package admin

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/internal/base/timespan"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/bus"
	"github.com/saltgate/saltgate/internal/shared/presence"
)

// Status is every gateway and bridge on the roster.
type Status struct {
	Gateways []Gateway `json:"gateways"`
	Bridges  []Bridge  `json:"bridges"`
}

// Part is what gateways and bridges both report.
type Part struct {
	ID       string            `json:"id"`
	Running  bool              `json:"running"`
	Ready    bool              `json:"ready"`
	Region   string            `json:"region,omitempty"`
	Software string            `json:"software,omitempty"`
	Counters map[string]uint64 `json:"counters,omitempty"`
}

// State is ready, not ready or not running.
func (p Part) State() string {
	switch {
	case p.Ready:
		return "ready"
	case p.Running:
		return "not ready"
	}
	return "not running"
}

// Gateway is one gateway's state.
type Gateway struct {
	Part
	Connections int `json:"connections"`
}

// Bridge is one bridge's state, and its master's.
type Bridge struct {
	Part
	Fleet    string `json:"fleet"`
	MasterUp bool   `json:"master_up"`
	Warm     bool   `json:"warm"`
	Why      string `json:"why,omitempty"`    // it is not ready
	Notice   string `json:"notice,omitempty"` // what an operator should do, though it is ready
}

// Note is what a person should know of the bridge.
func (b Bridge) Note() string {
	return cmp.Or(b.Why, b.Notice)
}

// Status calls the roll, of one fleet or of all.
func (c *Console) Status(ctx context.Context, fleet string) (Status, error) {
	if err := c.checkFleet(fleet); err != nil {
		return Status{}, err
	}
	err := c.rollCall(ctx, fleet)
	return c.status(fleet), err
}

func (c *Console) status(fleet string) Status {
	s := Status{c.gateways(fleet), []Bridge{}}
	bridges := c.heardBridges()
	for _, m := range c.active(identity.Bridge, fleet) {
		a, running := bridges[m.Name]
		part := Part{m.Name.ID, running, a.Bridge.Ready, a.Bridge.Region, a.Software, a.Counters}
		s.Bridges = append(s.Bridges, Bridge{part, m.Name.Fleet, a.Bridge.Up, a.Bridge.Warm, a.Why, a.Notice})
	}
	return s
}

// gateways shows one fleet only its own connections, and no counters, as those would tell it of the others.
func (c *Console) gateways(fleet string) []Gateway {
	all := []Gateway{}
	adverts := c.presence.Gateways()
	for _, m := range c.active(identity.Gateway, "") {
		g := Gateway{Part: Part{ID: m.Name.ID}}
		if i := slices.IndexFunc(adverts, func(a bus.GatewayAdvert) bool { return a.ID == g.ID }); i >= 0 {
			a := adverts[i]
			g = Gateway{Part{a.ID, true, a.Ready, a.Region, a.Software, a.Counters}, a.Connections}
			if fleet != "" {
				g.Connections, g.Counters = int(min(a.ByFleet[fleet], math.MaxInt32)), nil
			}
		}
		all = append(all, g)
	}
	return all
}

// Minion is one minion's standing and presence.
type Minion struct {
	ID       string    `json:"id"`
	Fleet    string    `json:"fleet"`
	State    string    `json:"state"` // connected, disconnected, never-seen, suspended or revoked
	Gateway  string    `json:"gateway,omitempty"`
	Address  string    `json:"address,omitempty"`
	Software string    `json:"shim_version,omitempty"`
	Salt     string    `json:"salt_version,omitempty"`
	Since    time.Time `json:"since,omitzero"`
	LastSeen time.Time `json:"last_seen,omitzero"`
	Why      string    `json:"why,omitempty"`    // it left
	Clones   []string  `json:"clones,omitempty"` // the addresses of the hosts that share its identity

	MinionDown bool `json:"minion_down,omitempty"` // its shim is connected, and has no daemon

	Skew   float64 `json:"clock_skew_seconds,omitempty"` // how far its clock is ahead
	Notice string  `json:"notice,omitempty"`             // what its shim says of the host
}

// Note is what a person should know of the minion.
func (m Minion) Note() string {
	switch {
	case len(m.Clones) > 0:
		return "CLONED: " + strings.Join(m.Clones, " ") + "; jobs go to " + m.Address
	case m.MinionDown:
		return "its salt-minion is not running"
	case m.Notice != "":
		return m.Notice
	case m.Skew != 0:
		return "its clock is " + timespan.Skew(time.Duration(m.Skew*float64(time.Second)))
	}
	return m.Why
}

// Minions lists the minions of one fleet, or of all. Those that were removed or
// have left come only with gone.
func (c *Console) Minions(ctx context.Context, fleet string, gone bool) ([]Minion, error) {
	err := c.checkFleet(fleet)
	if err == nil {
		err = c.readPresence(ctx, fleet)
	}
	if err != nil {
		return nil, err
	}
	return c.minions(fleet, gone), nil
}

// readPresence brings the table up to date, unless a Watch keeps it so.
func (c *Console) readPresence(ctx context.Context, fleet string) error {
	if c.watched {
		return nil
	}
	if err := c.scanAll(ctx, append(c.served(fleet), identity.NoFleet), c.sightings); err != nil {
		return err
	}
	return c.rollCall(ctx, fleet)
}

func (c *Console) sightings(fleet string) bus.Reader {
	return bus.Reader{Stream: bus.PresenceStream.Of(fleet), Filter: bus.AllPresence(fleet), Each: c.presence.Read}
}

func (c *Console) minions(fleet string, gone bool) (all []Minion) {
	for _, member := range c.roster.Select(identity.Name{Role: identity.Minion, Fleet: fleet}) {
		if member.Exit != "" && !gone {
			continue
		}
		p := c.presenceOf(member)
		m := Minion{
			ID: member.Name.ID, Fleet: member.Name.Fleet, State: "disconnected", Gateway: p.Gateway, Address: p.Address,
			Software: p.Software, Salt: p.Salt, Since: p.Since, LastSeen: p.LastSeen, Why: p.Why, Clones: p.Clones,
		}
		switch {
		case p.Connected:
			m.State, m.MinionDown, m.Skew, m.Notice = "connected", p.MinionDown, p.Skew.Seconds(), p.Notice
		case member.State != record.Active:
			m.State, m.Why = string(member.State), cmp.Or(member.Reason, m.Why)
		case p.LastSeen.IsZero():
			m.State = "never-seen"
		}
		all = append(all, m)
	}
	return all
}

// presenceOf returns that of the shim that speaks for a minion.
func (c *Console) presenceOf(m record.Member) presence.Minion {
	if m.Parent != "" && m.State == record.Active {
		return c.presence.Of(identity.NewName(identity.Minion, m.Name.Fleet, m.Parent))
	}
	return c.presence.Of(m.Name)
}
