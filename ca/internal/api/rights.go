package api

import (
	"context"
	"slices"
	"time"

	"github.com/saltgate/saltgate/ca/internal/refusal"
	"github.com/saltgate/saltgate/ca/internal/store"
	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/caapi"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// Rights says who may call a method. They are checked here and nowhere else, before its handler runs.
type Rights string

// The rights.
const (
	Anybody   Rights = "anybody"   // the method checks its caller itself
	Witnesses Rights = "witnesses" // whoever has a gateway's or a bridge's certificate, on the roster or not
	Minions   Rights = "minions"
	Bridges   Rights = "bridges"
	Gateways  Rights = "gateways"
	Admins    Rights = "admins"
	Operators Rights = "operators" // in their own fleet, and admins
	Viewers   Rights = "viewers"   // and operators, in their own fleet, and admins
)

// Roles returns those that have the rights. It is empty if the caller need not be on the roster.
func (r Rights) Roles() []identity.Role {
	return map[Rights][]identity.Role{
		Minions:   {identity.Minion},
		Bridges:   {identity.Bridge},
		Gateways:  {identity.Gateway},
		Admins:    {identity.Admin},
		Operators: {identity.Admin, identity.Operator},
		Viewers:   {identity.Admin, identity.Operator, identity.Viewer},
	}[r]
}

func (r Rights) admitsFleetsPeople() bool { return r == Operators || r == Viewers }

func (r Rights) maxBody() int64 {
	if r == Anybody || r == Minions {
		return 32 << 10
	}
	return 4 << 20
}

// ErrRelayed refuses what only a caller on the centre's own network may ask.
var ErrRelayed = refusal.New(
	"services and admins reach the CA directly, at its --ca-listen", "only minions, operators and viewers are served through a gateway",
)

func (s *Server) authenticate(ctx context.Context, c *Call, rights Rights) error {
	if rights == Anybody {
		return nil
	}
	name := c.named
	switch {
	case c.foreign != nil:
		return refusal.Of(fault.WithHint(c.foreign, "pass the --dir of an identity of this installation"))
	case c.Relayed && !name.Role.IsOutside():
		return ErrRelayed
	case rights == Witnesses && (name.Role == identity.Gateway || name.Role == identity.Bridge):
		c.identify(name)
		return nil
	}
	c.identify(name)
	if !slices.Contains(rights.Roles(), name.Role) {
		return refusal.New("ask somebody who has the rights", "%s may not do this, which is for %s", name, rights)
	}
	if err := s.store.Roster.Trust.CheckDates(c.Chain, name, time.Now()); err != nil {
		return refusal.Of(err)
	}
	member, err := store.Get[record.Member](ctx, s.store, record.MemberKey(name))
	if err != nil {
		return err
	}
	if err := member.Value.Admit(name, c.Key()); err != nil {
		return refusal.Of(err)
	}
	return s.checkFleet(name, rights)
}

// checkFleet lets the people of a suspended fleet look, and has its bridges and minions ask again later.
func (s *Server) checkFleet(caller identity.Name, rights Rights) error {
	why := s.store.Roster.CheckFleet(caller.Fleet)
	switch {
	case why == nil, rights == Viewers:
		return nil
	case caller.Role.IsPerson():
		return refusal.Of(why)
	}
	return refusal.Postpone(fault.Hint(why), "%w", why)
}

func (c *Call) identify(name identity.Name) {
	c.Caller, c.Audit.By = name, name.String()
	if name.Role.InFleet() {
		c.Audit.Name.Fleet = name.Fleet
	}
}

// confine keeps a request to its caller's fleet. The refusal is the same whether or not the other fleet exists.
func confine(c *Call, request caapi.Scoped) error {
	if request == nil || !c.Caller.Role.InFleet() {
		return nil
	}
	fleet := request.Scope()
	if *fleet != "" && *fleet != c.Caller.Fleet {
		return refusal.New("leave --fleet out, and name a role that belongs to a fleet", "%s may act only in that fleet", c.Caller)
	}
	*fleet = c.Caller.Fleet
	return nil
}
