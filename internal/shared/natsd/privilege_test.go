package natsd_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

var roomy = bus.Sizes{InFlight: 1 << 30, Stored: 1 << 30, History: 1 << 30}

// denied reports whether the server refused what c last did with subject.
func denied(t *testing.T, c *nats.Conn, verb, subject string) bool {
	t.Helper()
	check(t, c.Flush())
	err := c.LastError()
	return errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), fmt.Sprintf("%s to %q", verb, subject))
}

func TestEachRoleHasItsSubjectsAndNoOthers(t *testing.T) {
	consumer := func(stream bus.Stream, filter string) string {
		return strings.TrimSuffix("$JS.API.CONSUMER.CREATE."+string(stream)+".a_7."+filter, ".")
	}
	in := bus.Intake
	// Each subject, with the roles that may use it. The bridge is of fleet a.
	publish := map[string]string{
		in(bus.Record(record.ManifestKey("a"))): "ca", in("sg.ca.token"): "ca", in("sg.audit.issue"): "ca",
		in(bus.Jobs("a")): "ca bridge", in(bus.Jobs("b")): "ca",
		in(bus.Piece("a", message.JobID{}, 0)): "bridge", in(bus.Piece("b", message.JobID{}, 0)): "",
		bus.Calls("a", "m") + "x": "gateway", bus.Joins("a"): "gateway",
		bus.RollCall("a"): "ca gateway bridge admin", bus.RollCall("b"): "ca gateway admin", bus.RollCall(identity.NoFleet): "ca gateway admin",
		bus.Answers("a", "boot") + "1": "bridge", bus.Answers("b", "boot") + "1": "",
		bus.Bridges("a"): "bridge", bus.Bridges("b"): "", bus.LiveGateways: "gateway",
		in(bus.Gateway("g")): "gateway", in(bus.Presence("a", "web", "g")): "gateway",
		in(bus.Facts("a", "web", message.Mine)): "bridge", in(bus.Facts("b", "web", message.Mine)): "",
		in(bus.Ledger("a", bus.JobEntry, "1")): "bridge", in(bus.Ledger("b", bus.JobEntry, "1")): "",
		in(bus.Ledger("b", bus.CancelEntry, "1")): "ca", bus.Searches("a"): "ca",
		bus.CANews("a"): "ca", bus.Questions("a"): "ca", bus.Vouches("a", "n"): "bridge", bus.Vouches("b", "n"): "",

		consumer(bus.RosterStream, bus.Roster("a")):                "ca gateway bridge admin",
		consumer(bus.RosterStream, bus.Roster("b")):                "ca gateway admin",
		consumer(bus.RosterStream, bus.Roster(bus.Any)):            "ca gateway admin",
		consumer(bus.RosterStream, ""):                             "",
		consumer(bus.PrivateStream, "sg.ca.>"):                     "ca",
		consumer(bus.AuditStream, "sg.audit.*"):                    "ca",
		consumer(bus.JobStream.Of("a"), bus.Jobs("a")):             "ca gateway",
		consumer(bus.FactsStream.Of("a"), bus.AllFacts("a")):       "ca bridge",
		consumer(bus.FactsStream.Of("b"), bus.AllFacts("b")):       "ca",
		consumer(bus.FactsStream.Of("b"), bus.AllFacts("a")):       "ca",
		consumer(bus.PresenceStream.Of("a"), bus.AllPresence("a")): "ca bridge admin",
		consumer(bus.PresenceStream.Of("b"), bus.AllPresence("b")): "ca admin",
		consumer(bus.LedgerStream.Of("b"), "sg.ledger.b.>"):        "ca admin",
		"$JS.API.CONSUMER.DELETE.SG_ROSTER.a_127":                  "ca gateway bridge admin",
		"$JS.API.CONSUMER.DELETE.SG_ROSTER.a_128":                  "ca gateway admin",
		"$JS.API.CONSUMER.MSG.NEXT.SG_ROSTER.b_0":                  "ca gateway admin",

		in(bus.History.Subject("a", "x")): "bridge", in(bus.History.Subject("b", "x")): "",
		in(bus.Events.Subject("a", "x")): "bridge", in(bus.Events.Subject("b", "x")): "",
		in(bus.State.Subject("a", "x")): "bridge", in(bus.State.Subject("b", "x")): "",
		consumer(bus.History.Of("a"), bus.History.Subject("a", "x")): "ca bridge",
		consumer(bus.History.Of("b"), bus.History.Subject("b", "x")): "ca",
		consumer(bus.Events.Of("a"), bus.Events.Subject("a", "x")):   "ca bridge",
		consumer(bus.Events.Of("b"), bus.Events.Subject("b", "x")):   "ca",
		"$JS.API.STREAM.MSG.GET.SG_state_a":                          "bridge", "$JS.API.STREAM.MSG.GET.SG_state_b": "",

		"$JS.API.DIRECT.GET.SG_pieces_b.sg.pieces.b.0.0": "gateway", "$JS.API.DIRECT.GET.SG_CA.sg.ca.token": "",
		"$JS.API.STREAM.MSG.GET.SG_ROSTER": "ca gateway", "$JS.API.STREAM.MSG.GET.SG_CA": "ca", "$JS.API.STREAM.MSG.GET.SG_facts_a": "",
		"$JS.API.STREAM.UPDATE.SG_jobs_a": "ca", "$JS.API.STREAM.PURGE.SG_ROSTER": "ca", "$JS.API.STREAM.DELETE.SG_ROSTER": "ca",
		"$JS.API.STREAM.MSG.DELETE.SG_ROSTER": "", "$JS.API.CONSUMER.NAMES.SG_ROSTER": "", "_in.ca._.x": "",
	}
	subscribe := map[string]string{
		">": "", "sg.>": "", in("sg.ca.>"): "", "$JS.>": "", in(bus.Jobs("b")): "", in(bus.AllFacts("b")): "",
		bus.Calls("a", "m") + "*": "bridge", bus.Calls("b", "m") + "*": "", bus.Calls(bus.Any, "m") + "*": "",
		bus.Answers(bus.Any, "boot") + "*": "gateway", bus.Joins(bus.Any): "gateway",
		bus.RollCall("a"): "gateway bridge", bus.RollCall("b"): "gateway", bus.LiveGateways: "bridge",
		bus.Bridges("a"): "ca gateway bridge admin", bus.Bridges(bus.Any): "ca gateway admin", bus.Gateways: "ca gateway admin",
		bus.CANews("a"): "bridge", bus.Questions("a"): "bridge", bus.Questions("b"): "", bus.Vouches("a", "n"): "ca",
		bus.Searches("a"): "bridge", bus.Searches("b"): "",
		"_in.ca._.>": "ca", "_in.gateway._.>": "gateway", "_in.admin._.>": "admin", "_in.bridge.a.>": "bridge", "_in.bridge.b.>": "",
	}
	onBoth(t, func(t *testing.T, ca *testca.CA, addr net.Addr) {
		for _, name := range []identity.Name{caName, gatewayName, bridgeName, adminName} {
			c, err := logIn(t, ca.Issue(t, name), addr)
			check(t, err)
			compare := func(verb, subject, roles string) {
				if want := slices.Contains(strings.Fields(roles), string(name.Role)); denied(t, c, verb, subject) == want {
					t.Errorf("%s: %s to %s: allowed is %t", name.Role, verb, subject, !want)
				}
			}
			for subject, roles := range publish {
				check(t, c.Publish(subject, nil))
				compare("Publish", subject, roles)
			}
			for subject, roles := range subscribe {
				_, err := c.SubscribeSync(subject)
				check(t, err)
				compare("Subscription", subject, roles)
			}
		}
	})
}

func TestEachRoleCanReadWhatAnotherStored(t *testing.T) {
	onBoth(t, func(t *testing.T, ca *testca.CA, addr net.Addr) {
		conns := map[identity.Role]*bus.Conn{}
		for _, name := range []identity.Name{caName, gatewayName, bridgeName, adminName} {
			conns[name.Role] = connect(t, ca.Issue(t, name), addr)
		}
		check(t, conns[identity.CA].CreateStreams(t.Context(), 0))
		check(t, conns[identity.CA].CreateFleetStreams(t.Context(), "a", 0, roomy))
		check(t, conns[identity.CA].CreateGatewayStream(t.Context(), 0))
		manifest := bus.Record(record.ManifestKey("a"))
		for i, c := range []struct {
			writer, reader  identity.Role
			stream          bus.Stream
			subject, filter string
		}{
			{identity.CA, identity.CA, bus.AuditStream, "sg.audit.issue", "sg.audit.*"},
			{identity.CA, identity.Gateway, bus.RosterStream, manifest, bus.Roster(bus.Any)},
			{identity.CA, identity.Bridge, bus.RosterStream, manifest, bus.Roster("a")},
			{identity.CA, identity.Admin, bus.RosterStream, manifest, bus.Roster(bus.Any)},
			{identity.Bridge, identity.Gateway, bus.JobStream.Of("a"), bus.Jobs("a"), bus.Jobs("a")},
			{identity.CA, identity.Gateway, bus.JobStream.Of("a"), bus.Jobs("a"), bus.Jobs("a")},
			{identity.Bridge, identity.Bridge, bus.FactsStream.Of("a"), bus.Facts("a", "web", message.Grains), bus.AllFacts("a")},
			{identity.Bridge, identity.Admin, bus.LedgerStream.Of("a"), bus.Ledger("a", bus.JobEntry, "1"), bus.AllLedger("a", bus.JobEntry)},
			{identity.Gateway, identity.Bridge, bus.PresenceStream.Of("a"), bus.Presence("a", "web", "g"), bus.AllPresence("a")},
			{identity.Gateway, identity.Admin, bus.PresenceStream.Of(identity.NoFleet), bus.Gateway("g"), bus.AllPresence(identity.NoFleet)},
		} {
			check(t, conns[c.writer].Store(t.Context(), c.subject, []byte{byte(i)}))
			var last bus.Stored
			check(t, conns[c.reader].Scan(t.Context(), bus.Reader{Stream: c.stream, Filter: c.filter, Each: func(m bus.Stored) { last = m }}))
			if last.Subject != c.subject || !slices.Equal(last.Data, []byte{byte(i)}) {
				t.Errorf("%+v: the last message is %+v", c, last)
			}
		}
	})
}

// Permissions see only the subject, so the server must hold the body to it.
func TestABridgeCannotWidenItsFilter(t *testing.T) {
	onBoth(t, func(t *testing.T, ca *testca.CA, addr net.Addr) {
		owner := connect(t, ca.Issue(t, caName), addr)
		check(t, owner.CreateStreams(t.Context(), 0))
		js, err := jetstream.New(owner.Conn)
		check(t, err)
		bridge := connect(t, ca.Issue(t, bridgeName), addr)
		create := func(stream bus.Stream, filter string) *jetstream.APIError {
			body := fmt.Sprintf(`{"stream_name":%q,"config":{"name":"a_0","ack_policy":"none"%s}}`, stream, filter)
			msg, err := bridge.Request("$JS.API.CONSUMER.CREATE.SG_ROSTER.a_0."+bus.Roster("a"), []byte(body), patience)
			check(t, err)
			var answer struct{ Error *jetstream.APIError }
			check(t, json.Unmarshal(msg.Data, &answer))
			return answer.Error
		}
		const own = `,"filter_subject":"sg.roster.a.>"`
		for _, filter := range []string{``, `,"filter_subject":"sg.roster.b.>"`, own + `,"filter_subjects":["sg.roster.b.>"]`} {
			if create(bus.RosterStream, filter) == nil {
				t.Errorf("a consumer was made with %q", filter)
			}
		}
		for _, field := range []string{"name", "durable_name"} {
			_ = create(bus.RosterStream, own+`,"`+field+`":"b_0"`) // the server refuses it, or goes by the subject
			if _, err := js.Consumer(t.Context(), string(bus.RosterStream), "b_0"); !errors.Is(err, jetstream.ErrConsumerNotFound) {
				t.Errorf("with another fleet's %s: %v", field, err)
			}
		}
		if create(bus.PrivateStream, own) == nil {
			t.Error("a consumer was made on the CA's stream")
		}
		if err := create(bus.RosterStream, own); err != nil {
			t.Errorf("its own filter: %v", err)
		}
	})
}

func TestAReplyCannotReplaceARecord(t *testing.T) {
	onBoth(t, func(t *testing.T, ca *testca.CA, addr net.Addr) {
		writer, gateway := connect(t, ca.Issue(t, caName), addr), connect(t, ca.Issue(t, gatewayName), addr)
		check(t, writer.CreateStreams(t.Context(), 0))
		check(t, writer.CreateFleetStreams(t.Context(), "a", 0, roomy))
		subject := bus.Record(record.ManifestKey("a"))
		for _, request := range []string{
			bus.Intake(bus.Presence("a", "web", "g")), "$JS.API.CONSUMER.INFO.SG_ROSTER.c", "$JS.API.DIRECT.GET.SG_pieces_a.sg.pieces.a.x",
		} {
			check(t, writer.Store(t.Context(), subject, []byte("signed")))
			check(t, gateway.PublishRequest(request, subject, nil))
			check(t, gateway.PublishRequest(request, bus.Intake(subject), nil))
			_, err := gateway.Request(request, nil, patience)
			check(t, err)
			check(t, writer.Store(t.Context(), bus.Record("roster.a.later"), nil))
			last, err := writer.Last(t.Context(), bus.RosterStream, subject)
			if err != nil || string(last.Data) != "signed" {
				t.Errorf("after %s the record is %q, %v", request, last.Data, err)
			}
		}
		js, err := jetstream.New(gateway.Conn)
		check(t, err)
		push := jetstream.ConsumerConfig{FilterSubject: bus.Jobs("a"), DeliverSubject: "_in.gateway._.push"}
		_, err = js.CreatePushConsumer(t.Context(), string(bus.JobStream.Of("a")), push)
		check(t, err)
		push.DeliverSubject = bus.Intake(subject)
		if _, err := js.CreatePushConsumer(t.Context(), string(bus.JobStream.Of("a")), push); err == nil {
			t.Error("a consumer may deliver into the roster")
		}
	})
}
