package gateway

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/shared/roster"
)

const (
	// lookUpTime outlasts an election in NATS, and ends before the shim stops waiting.
	lookUpTime = 8 * time.Second
	// maxRechecks leaves most look-ups to those who connect.
	maxRechecks = 8
)

func (g *gateway) lookUp(name identity.Name) (roster.Entry, error) {
	ctx, cancel := context.WithTimeout(g.life, lookUpTime)
	defer cancel()
	entry, err := g.roster.LookUp(ctx, g.conn, name)
	if err != nil {
		return entry, fault.GatewayNATS.New("see the logs of the gateway and the CA", "the gateway cannot read the roster: %w", err)
	}
	return entry, nil
}

// recheckSessions finds the changes that were made while the roster was not followed. The look-up tells of each.
func (g *gateway) recheckSessions() {
	isDue := g.rosterIsBack.Swap(false)
	if !isDue {
		return
	}
	var checks errgroup.Group
	checks.SetLimit(maxRechecks)
	for _, s := range g.allSessions() {
		if g.health.roster.Load() && g.life.Err() == nil { // or all are checked once it is back
			checks.Go(func() error { return g.recheck(s) })
		}
	}
	g.tally.NoteError(g.life, "connection not checked", checks.Wait())
}

// recheck has the shim connect anew if its entry cannot be read.
func (g *gateway) recheck(s *session) error {
	_, err := g.lookUp(s.name)
	if err != nil && g.health.roster.Load() {
		s.dismiss(err)
	}
	return err
}

// closeUnadmitted cuts the connections that m no longer admits.
func (g *gateway) closeUnadmitted(m record.Member) {
	if m.Name.Role != identity.Minion {
		return
	}
	for _, s := range g.fleet(m.Name.Fleet).of(m.Name.ID) {
		if err := m.Admit(s.name, s.key); err != nil {
			g.Log.Info("cutting a connection", fault.Attr(err))
			s.dismiss(err)
		}
	}
}

// takeManifest hands a manifest on to the fleet's shims, or cuts them off if it says so.
func (g *gateway) takeManifest(m roster.Manifest) {
	f := g.fleet(m.Value.Fleet)
	why := m.Value.State.Check(f.name)
	if why == nil {
		f.setManifest(m.Signed)
		return
	}
	f.dismissAll(why)
}
