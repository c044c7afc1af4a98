package customers

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/saltgate/saltgate/e2e/lab"
	"github.com/saltgate/saltgate/e2e/lab/labtest"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/record"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

// intruder is a program of the customer's own, with its bridge's certificate.
type intruder struct {
	site
	conn *bus.Conn
	js   jetstream.JetStream
}

func (s site) connectAs(c *customer) *bus.Conn {
	self, err := identity.Load(c.master.BridgeDir)
	s.Check(err)
	conn, err := bus.Connect(s.Whole.Context(), self.Addresses.NATS, testca.Source(self), slog.New(slog.DiscardHandler))
	s.Check(err)
	return conn
}

func (s site) hostileBridge() {
	conn := s.connectAs(s.acme)
	defer conn.Close()
	js, err := jetstream.New(conn.Conn)
	s.Check(err)
	in := intruder{s, conn, js}
	before := s.zenith.web1.Status().Since

	in.reachForStreams()
	in.replyIntoSubjects()
	in.listenToGateways()
	giveBack := in.takeAllReaders()
	defer giveBack()

	s.zenith.master.Bridge.Stop() // so that it needs new readers
	s.zenith.master.Bridge.Start()
	s.Settle()
	s.zenith.master.Ping(s.zenith.web1)
	s.WantIn("zenith's minions", s.zenith.run("minions"), " connected")
	s.Want("since when zenith's minion has been connected", s.zenith.web1.Status().Since.String(), before.String())
}

// flood sends roll calls, which gateways answer, until the fleet is shut out. A larger quota then lets it back.
func (s site) flood() {
	conn := s.connectAs(s.acme)
	defer conn.Close()
	s.Admin("ca", "fleet", "acme", "--max-nats-messages-per-second", "200")
	labtest.FloodUntilCut(s.Lab, conn, "acme")
	s.awaitRefusal(s.metrics["ca"], record.MessagesQuota)
	s.WantIn("acme's quotas", s.acme.run("ca", "fleet", "acme"), "shut out")
	s.WantIn("acme's audit log", s.acme.run("ca", "audit"), "quota nats-messages-per-second")
	s.zenith.master.Ping(s.zenith.web1)

	s.Admin("ca", "fleet", "acme", "--max-nats-messages-per-second", "5000")
	s.Settle()
	s.acme.master.AwaitPing(s.acme.web1)
}

// pushReader asks for the kind of consumer that NATS leaves out of its limits.
func (s site) pushReader() {
	conn := s.connectAs(s.acme)
	defer conn.Close()
	request := `{"stream_name": "SG_ROSTER", "config": {"name": "acme_0", "filter_subject": "sg.roster.acme.>", "ack_policy": "none",
		"direct": true, "sourcing": true, "deliver_subject": "_in.bridge.acme.x"}}`
	s.Check(conn.PublishRequest("$JS.API.CONSUMER.CREATE.SG_ROSTER.acme_0."+bus.Roster("acme"), "nowhere", []byte(request)))
	s.Until("it is shut out", func() error { return lab.Unless(!conn.IsConnected(), "it is connected") })
	s.Admin("ca", "fleet", "acme", "--max-nats-messages-per-second", "5000")
	s.Settle()
	s.acme.master.AwaitPing(s.acme.web1)
}

// streamIntoGateway has NATS send a stream of acme's to the subject at which a gateway waits for an answer.
func (s site) streamIntoGateway() {
	ctx, conn := s.Whole.Context(), s.connectAs(s.acme)
	defer conn.Close()
	js, err := jetstream.New(conn.Conn)
	s.Check(err)
	calls, err := conn.SubscribeSync(bus.Calls("acme", s.acme.master.ID) + "*")
	s.Check(err)
	ledger := bus.LedgerStream.Of("acme")
	_, err = js.CreateConsumer(ctx, string(ledger), jetstream.ConsumerConfig{Name: "c", FilterSubject: bus.LedgerStream.Subject("acme", ">")})
	s.Check(err)
	s.acme.master.Ping(s.acme.web1)
	call, err := calls.NextMsgWithContext(ctx)
	s.Check(err)
	s.Check(conn.PublishRequest("$JS.API.CONSUMER.MSG.NEXT."+string(ledger)+".c", call.Reply, []byte("1000")))
	s.Gateways[0].Says("a fleet's answers are not heard")
	s.zenith.master.Ping(s.zenith.web1)
}

// wantDenied waits for NATS to name the subject in a refusal.
func (in intruder) wantDenied(subject string) {
	in.Helper()
	in.Check(in.conn.Flush())
	if err := in.conn.LastError(); !errors.Is(err, nats.ErrPermissionViolation) || !strings.Contains(err.Error(), subject) {
		in.Errorf("%s was not denied: %v", subject, err)
	}
}

func (in intruder) reachForStreams() {
	subjects := []string{
		bus.Intake(bus.Jobs("zenith")), bus.Intake(bus.Facts("zenith", "web1", message.Mine)), bus.Bridges("zenith"),
		bus.RollCall("zenith"), bus.RollCall(identity.NoFleet), "$JS.API.STREAM.NAMES", "$JS.API.CONSUMER.NAMES.SG_ROSTER",
		"$JS.API.CONSUMER.CREATE.SG_ROSTER.acme_0." + bus.Roster("zenith"), "$JS.API.CONSUMER.CREATE.SG_ROSTER.other." + bus.Roster("acme"),
	}
	streams := []bus.Stream{bus.RosterStream, bus.PrivateStream}
	for _, own := range []bus.FleetStream{
		bus.JobStream, bus.PieceStream, bus.PresenceStream, bus.FactsStream, bus.LedgerStream, bus.History, bus.Events, bus.State,
	} {
		streams = append(streams, own.Of("zenith"))
	}
	for _, stream := range streams {
		for _, request := range []string{
			"STREAM.INFO.%s", "STREAM.PURGE.%s", "STREAM.MSG.GET.%s", "CONSUMER.CREATE.%s.zenith_0.>",
			"CONSUMER.MSG.NEXT.%s.zenith_0", "CONSUMER.INFO.%s.zenith_0", "CONSUMER.DELETE.%s.zenith_0",
		} {
			subjects = append(subjects, "$JS.API."+fmt.Sprintf(request, stream))
		}
	}
	for _, subject := range subjects {
		in.Check(in.conn.Publish(subject, nil))
		in.wantDenied(subject)
	}
	for _, subject := range []string{">", bus.Gateways, bus.Bridges("zenith"), bus.Calls("zenith", in.zenith.master.ID) + "*"} {
		_, err := in.conn.SubscribeSync(subject)
		in.Check(err)
		in.wantDenied(subject)
	}
}

// replyIntoSubjects has NATS write to zenith's subjects, as the answer to a request that acme may make.
func (in intruder) replyIntoSubjects() {
	allowed := "$JS.API.STREAM.INFO." + string(bus.PieceStream.Of("acme"))
	sighting := bus.Presence("zenith", "web1", in.Gateways[0].ID)
	in.Check(in.conn.PublishRequest(allowed, sighting, nil)) // which no stream takes
	for _, subject := range []string{bus.Intake(sighting), bus.Calls("zenith", in.zenith.master.ID) + "x", bus.Surveys("zenith")} {
		in.Check(in.conn.PublishRequest(allowed, subject, nil))
		in.wantDenied(subject)
	}
}

func (in intruder) listenToGateways() {
	adverts, err := in.conn.SubscribeSync(bus.LiveGateways)
	in.Check(err)
	m, err := adverts.NextMsgWithContext(in.Whole.Context())
	in.Check(err)
	advert, err := bus.Decode[bus.GatewayAdvert](m.Data)
	in.Check(err)
	if advert.Boot == "" || advert.Connections+len(advert.ByFleet)+len(advert.Counters) > 0 {
		in.Errorf("a bridge hears %+v", advert)
	}
}

// takeAllReaders makes as many consumers of the roster as NATS lets it.
func (in intruder) takeAllReaders() (giveBack func()) {
	var taken []string
	for i := 0; ; i++ {
		name := fmt.Sprint("acme_", i)
		ctx, cancel := context.WithTimeout(in.Whole.Context(), 3*time.Second)
		config := jetstream.ConsumerConfig{Name: name, FilterSubject: bus.Roster("acme"), MemoryStorage: true}
		_, err := in.js.CreateConsumer(ctx, string(bus.RosterStream), config)
		cancel()
		if err == nil {
			taken = append(taken, name)
		} else if !errors.Is(err, jetstream.ErrConsumerExists) {
			break
		}
	}
	if len(taken) < 100 || len(taken) > 128 {
		in.Errorf("it got %d readers of the roster", len(taken))
	}
	return func() {
		for _, name := range taken {
			_ = in.js.DeleteConsumer(in.Whole.Context(), string(bus.RosterStream), name) // it may have lapsed
		}
	}
}
