package bus

import (
	"fmt"

	"github.com/saltgate/saltgate/internal/protocol/identity"
)

// Permissions lists the subjects that one login may use. All else is denied.
type Permissions struct{ Publish, Subscribe []string }

// rosterReaders returns the names under which a fleet's bridges may read the roster, which all fleets share. A permission
// cannot match a part of a name, so it lists them. There are more than a fleet has bridges, as a dead one's lingers.
func rosterReaders(fleet string) []string {
	names := make([]string, 128)
	for i := range names {
		names[i] = fmt.Sprint(fleet, "_", i)
	}
	return names
}

// PermissionsOf returns what the role of name needs, within its fleet. Other
// roles, minions among them, get false.
func PermissionsOf(name identity.Name) (Permissions, bool) {
	p := Permissions{Subscribe: []string{inbox(name) + ".>"}}
	switch name.Role {
	case identity.CA:
		p.allowCA()
	case identity.Gateway:
		p.allowGateway()
	case identity.Bridge:
		p.allowBridge(name.Fleet)
	case identity.Admin:
		p.allowAdmin()
	default:
		return Permissions{}, false
	}
	return p, true
}

func (p *Permissions) publish(subjects ...string) { p.Publish = append(p.Publish, subjects...) }

func (p *Permissions) subscribe(subjects ...string) { p.Subscribe = append(p.Subscribe, subjects...) }

// read allows a consumer of that name. Its filter is part of the subject that creates it, so a login that reads Any
// stream still gets only the subjects of its filters.
func (p *Permissions) read(stream Stream, name string, filters ...string) {
	consumer := string(stream) + "." + name
	for _, filter := range filters {
		p.publish("$JS.API.CONSUMER.CREATE." + consumer + "." + filter)
	}
	p.publish("$JS.API.CONSUMER.MSG.NEXT."+consumer, "$JS.API.CONSUMER.INFO."+consumer, "$JS.API.CONSUMER.DELETE."+consumer)
}

func (p *Permissions) allowCA() {
	p.publish(Intake("sg.roster.>"), Intake("sg.ca.>"), Intake("sg.audit.*"), Intake(Jobs(Any)), Intake(AllLedger(Any, CancelEntry)))
	p.publish("$JS.API.INFO", "$JS.API.STREAM.CREATE.*", "$JS.API.STREAM.UPDATE.*")
	p.publish("$JS.API.STREAM.INFO.*", "$JS.API.STREAM.DELETE.*", "$JS.API.STREAM.PURGE.*")
	p.publish("$JS.API.STREAM.MSG.GET."+string(RosterStream), "$JS.API.STREAM.MSG.GET."+string(PrivateStream))
	p.publish(CANews(Any), Questions(Any), Searches(Any), Surveys(Any), Trials(Any), RollCall(Any), CAs, Refusals(Any))
	p.subscribe(Vouches(Any, "")+"*", Bridges(Any), Gateways, CAs, Refusals(Any), RollCall(identity.NoFleet), consumerRequests)
	p.read(Any, Any, ">")
}

func (p *Permissions) allowGateway() {
	p.publish(guarded+"sg.call.>", Intake(AllPresence(Any)), LiveGateways, Joins(Any), RollCall(Any), Refusals(Any))
	p.publish("$JS.API.DIRECT.GET.*."+AllPieces(Any), "$JS.API.STREAM.MSG.GET."+string(RosterStream))
	p.subscribe("sg.answer.>", Bridges(Any), Gateways, Joins(Any), RollCall(Any))
	p.read(Any, Any, Roster(Any), Jobs(Any))
}

func (p *Permissions) allowAdmin() {
	p.publish(RollCall(Any))
	p.subscribe(Bridges(Any), Gateways, CAs, Refusals(Any))
	p.read(Any, Any, Roster(Any), AllPresence(Any), LedgerStream.Subject(Any, ">"))
}

func (p *Permissions) allowBridge(fleet string) {
	p.publish("sg.answer."+fleet+".>", Bridges(fleet), RollCall(fleet), Vouches(fleet, "")+"*", Refusals(fleet))
	p.subscribe(guarded+"sg.call."+fleet+".>", Bridges(fleet), LiveGateways, RollCall(fleet), RollCall(identity.NoFleet))
	p.subscribe(CANews(fleet), Questions(fleet), Searches(fleet), Surveys(fleet), Trials(fleet))
	p.publish(Intake(Jobs(fleet)), Intake(AllPieces(fleet)))
	for _, s := range []FleetStream{FactsStream, LedgerStream, History, Events, State} {
		p.publish(Intake(s.Subject(fleet, ">")))
	}
	for _, s := range []FleetStream{PresenceStream, FactsStream, LedgerStream, History, Events} {
		p.read(s.Of(fleet), Any, ">")
	}
	for _, name := range rosterReaders(fleet) {
		p.read(RosterStream, name, Roster(fleet))
	}
	p.publish("$JS.API.STREAM.INFO."+string(PieceStream.Of(fleet)), "$JS.API.STREAM.INFO."+string(Events.Of(fleet)))
	p.publish("$JS.API.STREAM.MSG.GET." + string(State.Of(fleet)))
}
