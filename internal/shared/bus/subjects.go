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

// Subjects with no parameter.
const (
	// RollCall asks gateways and bridges to advertise at once.
	RollCall = "sg.rollcall"
	// Gateways is where gateways advertise. The presence stream keeps the last
	// advert of each, which dates the end of one that was killed.
	Gateways = "sg.presence." + identity.NoFleet + ".*"
)

// Record is the subject of the CA's record with key.
func Record(key string) string { return "sg." + key }

// KeyOf reverses Record.
func KeyOf(subject string) string { return strings.TrimPrefix(subject, "sg.") }

// Roster matches a fleet's members and manifest.
func Roster(fleet string) string { return "sg.roster." + fleet + ".>" }

// Jobs carries a fleet's JobMessages.
func Jobs(fleet string) string { return "sg.jobs." + fleet }

// Piece holds one piece of a large job.
func Piece(fleet string, job message.JobID, index int) string {
	return "sg.pieces." + fleet + "." + hex.EncodeToString(job[:]) + "." + strconv.Itoa(index)
}

// Calls is the prefix of the subjects of one bridge's calls. The last token is
// the minion, as the gateway read it from the certificate.
func Calls(fleet, bridge string) string { return "sg.call." + fleet + "." + record.Token(bridge) + "." }

// Answers is the prefix of the reply subjects of one gateway process.
func Answers(fleet, boot string) string { return "sg.answer." + fleet + "." + boot + "." }

// Bridges carries a fleet's BridgeAdverts.
func Bridges(fleet string) string { return "sg.bridges." + fleet }

// Surveys asks a fleet's bridges for a new Survey.
func Surveys(fleet string) string { return "sg.survey." + fleet }

// Gateway carries one gateway's adverts.
func Gateway(id string) string { return strings.TrimSuffix(Gateways, "*") + record.Token(id) }

// Joins tells all gateways of each new connection, so that they notice clones.
func Joins(fleet string) string { return "sg.joins." + fleet }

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

const intakePrefix = "$JS.EVENT.SALTGATE."

// Intake is where Store publishes what is to be kept under subject. NATS sends
// a reply wherever a request says and checks no permission, so any login could
// overwrite the roster with one; it refuses only reply subjects under $JS.
// Presence and the ledger also take plain messages, and so have no such guard.
func Intake(subject string) string {
	if kind := Part(subject, 1); kind == "presence" || kind == "ledger" {
		return subject
	}
	return intakePrefix + subject
}

// Part returns the token of subject at index, or "".
func Part(subject string, index int) string {
	for token := range strings.SplitSeq(subject, ".") {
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
