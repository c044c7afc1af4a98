// Package bus is Saltgate's use of NATS: subjects, streams, who may use which,
// and the messages on them. Nothing read from it is trusted for being there.
package bus

import (
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
)

// Any stands for every fleet in the functions below. Fleet names are checked
// when a certificate is read; all other text goes through record.Token.
const Any = "*"

// guarded starts the subject of every message, but for replies. NATS sends a reply or a consumer's messages wherever the
// request says, and checks no permission. So any login could write to any subject that it can guess, unless that is under $JS.
const guarded = "$JS.EVENT.SALTGATE."

// Subjects with no parameter.
const (
	// Gateways is where gateways advertise. A stream keeps the last advert of each, which dates the end of one that was killed.
	Gateways = guarded + "sg.presence." + identity.NoFleet + ".*"
	// LiveGateways has the same adverts for bridges, without what would tell them of other fleets.
	LiveGateways = guarded + "sg.gateways"
	// CAs carries the CAAdverts.
	CAs = guarded + "sg.cas"
)

// RollCall asks the gateways and a fleet's bridges to advertise at once. That of identity.NoFleet asks all bridges, and the CA.
func RollCall(fleet string) string { return guarded + "sg.rollcall." + fleet }

// Record is the subject of the CA's record with key.
func Record(key string) string { return "sg." + key }

// KeyOf reverses Record.
func KeyOf(subject string) string { return strings.TrimPrefix(subject, "sg.") }

// Roster matches a fleet's members and manifest.
func Roster(fleet string) string { return "sg.roster." + fleet + ".>" }

// RosterParts returns filters that together match the manifests, the bridges, and the members of no fleet.
func RosterParts() []string {
	return []string{Roster(identity.NoFleet), "sg.roster.*." + string(identity.Bridge) + ".*", Record(record.ManifestKey(Any))}
}

// Jobs carries a fleet's JobMessages.
func Jobs(fleet string) string { return "sg.jobs." + fleet }

// Piece holds one piece of a large job.
func Piece(fleet string, job message.JobID, index int) string {
	return "sg.pieces." + fleet + "." + hex.EncodeToString(job[:]) + "." + strconv.Itoa(index)
}

// AllPieces matches a fleet's Piece subjects.
func AllPieces(fleet string) string { return "sg.pieces." + fleet + ".>" }

// Calls is the prefix of the subjects of one bridge's calls. The last token is
// the minion, as the gateway read it from the certificate.
func Calls(fleet, bridge string) string {
	return guarded + "sg.call." + fleet + "." + record.Token(bridge) + "."
}

// Answers is the prefix of the reply subjects that one gateway uses for a fleet. No other fleet may know the token.
func Answers(fleet, token string) string { return "sg.answer." + fleet + "." + token + "." }

// Bridges carries a fleet's BridgeAdverts.
func Bridges(fleet string) string { return guarded + "sg.bridges." + fleet }

// Surveys asks a fleet's bridges for a new Survey.
func Surveys(fleet string) string { return guarded + "sg.survey." + fleet }

// Gateway holds one gateway's last advert.
func Gateway(id string) string { return PresenceStream.Subject(identity.NoFleet, record.Token(id)) }

// Joins tells all gateways of each new connection, so that they notice clones.
func Joins(fleet string) string { return guarded + "sg.joins." + fleet }

// Presence holds what one gateway knows of one minion. Each has one writer.
func Presence(fleet, minion, gateway string) string {
	return "sg.presence." + fleet + "." + record.Token(minion) + "." + record.Token(gateway)
}

// AllPresence matches a fleet's Presence subjects.
func AllPresence(fleet string) string { return "sg.presence." + fleet + ".>" }

// Facts holds a minion's grains or mine.
func Facts(fleet, minion string, topic message.Topic) string {
	return "sg.facts." + fleet + "." + record.Token(minion) + "." + string(topic)
}

// AllFacts matches a fleet's Facts subjects.
func AllFacts(fleet string) string { return "sg.facts." + fleet + ".>" }

// Ledger holds the LedgerEntries of one jid. An entry's kind comes first, so
// that jobs can be listed without reading their receipts.
func Ledger(fleet string, kind LedgerKind, jid string) string {
	return "sg.ledger." + fleet + "." + string(kind) + "." + record.Token(jid)
}

// AllLedger matches the Ledger subjects of one kind.
func AllLedger(fleet string, kind LedgerKind) string { return Ledger(fleet, kind, "") + "*" }

// Intake is where Store publishes what is to be kept under subject.
func Intake(subject string) string { return guarded + subject }

// Part returns the token of subject at index, or "".
func Part(subject string, index int) string {
	for token := range strings.SplitSeq(strings.TrimPrefix(subject, guarded), ".") {
		index--
		if index < 0 {
			return token
		}
	}
	return ""
}

// FleetOf returns the fleet of any subject that has one.
func FleetOf(subject string) string { return Part(subject, 2) }

func inbox(name identity.Name) string { return "_in." + string(name.Role) + "." + name.Fleet }
