package bus

import "github.com/saltgate/saltgate/internal/protocol/identity"

// Permissions lists the subjects that one login may use. All else is denied.
type Permissions struct{ Publish, Subscribe []string }

// PermissionsOf returns what the role of name needs, within its fleet. Other
// roles, minions among them, get false.
func PermissionsOf(name identity.Name) (Permissions, bool) {
	p := Permissions{Subscribe: []string{inbox(name) + ".>"}}
	pub := func(subjects ...string) { p.Publish = append(p.Publish, subjects...) }
	sub := func(subjects ...string) { p.Subscribe = append(p.Subscribe, subjects...) }
	// The filter is part of the subject that creates a consumer, which is what
	// keeps a reader to its own fleet.
	tail := func(stream Stream, filter string) {
		s := string(stream)
		pub("$JS.API.CONSUMER.CREATE."+s+".*."+filter,
			"$JS.API.CONSUMER.MSG.NEXT."+s+".*", "$JS.API.CONSUMER.INFO."+s+".*", "$JS.API.CONSUMER.DELETE."+s+".*")
	}
	switch fleet := name.Fleet; name.Role {
	case identity.CA:
		pub("$JS.API.INFO", "$JS.API.STREAM.CREATE.*", "$JS.API.STREAM.UPDATE.*", Intake("sg.roster.>"), Intake("sg.ca.>"), Intake("sg.audit.*"))
		pub("$JS.API.STREAM.MSG.GET."+string(RosterStream), "$JS.API.STREAM.MSG.GET."+string(PrivateStream))
		pub("$JS.API.STREAM.INFO.*", "$JS.API.STREAM.DELETE.*", "$JS.API.STREAM.PURGE.*")
		pub(CANews(Any), Questions(Any), Searches(Any), RollCall, Intake(Jobs(Any)), AllLedger(Any, CancelEntry))
		sub(Vouches(Any, "")+"*", Bridges(Any), Gateways)
		tail(RosterStream, ">")
		tail(PrivateStream, ">")
		tail(PresenceStream, ">")
		tail(AuditStream, ">")
		tail(LedgerStream, ">")
		tail(Any, History.Subject(Any, ">")) // a permission cannot match a part of a stream's name
	case identity.Gateway:
		pub("sg.call.>", "sg.presence.>", Joins(Any), RollCall, "$JS.API.DIRECT.GET."+string(PieceStream)+".>")
		sub("sg.answer.>", Bridges(Any), Gateways, Joins(Any), RollCall)
		tail(RosterStream, ">")
		tail(JobStream, ">")
	case identity.Bridge:
		pub(Intake(Jobs(fleet)), Intake("sg.pieces."+fleet+".>"), Intake(AllFacts(fleet)))
		pub("sg.answer."+fleet+".>", "sg.ledger."+fleet+".>", Bridges(fleet), RollCall, Vouches(fleet, "")+"*")
		sub("sg.call."+fleet+".>", Bridges(fleet), Gateways, RollCall, CANews(fleet), Questions(fleet), Searches(fleet), Surveys(fleet))
		tail(RosterStream, Roster(fleet))
		tail(PresenceStream, AllPresence(fleet))
		tail(FactsStream, AllFacts(fleet))
		tail(LedgerStream, AllLedger(fleet, ReceiptEntry))
		tail(LedgerStream, AllLedger(fleet, JobEntry))
		for _, shared := range []Shared{History, Events, State} {
			pub(Intake(shared.Subject(fleet, ">")))
		}
		tail(History.Stream(fleet), ">")
		tail(Events.Stream(fleet), ">")
		pub("$JS.API.STREAM.INFO."+string(Events.Stream(fleet)), "$JS.API.STREAM.MSG.GET."+string(State.Stream(fleet)))
	case identity.Admin:
		pub(RollCall, Surveys(Any))
		sub(Bridges(Any), Gateways)
		tail(RosterStream, ">")
		tail(PresenceStream, ">")
		tail(LedgerStream, ">")
	default:
		return Permissions{}, false
	}
	return p, true
}
