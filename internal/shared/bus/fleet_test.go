package bus_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

func TestAFullFleetIsRefusedAtOnceAndAlone(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t), t.Context()
	small := bus.Sizes{InFlight: 5 << 20, Stored: 1 << 20, History: 1 << 20}
	job := make([]byte, 600<<10)
	for _, fleet := range []string{"a", "b"} {
		check(t, r.CreateFleetStreams(ctx, fleet, 0, small))
		check(t, r.CheckRoom(ctx, bus.JobStream.Of(fleet), len(job)))
		check(t, r.Store(ctx, bus.Jobs(fleet), job))
		for _, err := range []error{r.CheckRoom(ctx, bus.JobStream.Of(fleet), len(job)), r.Store(ctx, bus.Jobs(fleet), job)} {
			if !errors.Is(err, bus.ErrFull) {
				t.Errorf("the second job of %s: %v", fleet, err)
			}
		}
	}
}

func TestManyBridgesReadTheRosterUnderTheirFleetsNames(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	check(t, r.Store(t.Context(), "sg.roster.default.1", []byte("first")))
	bridge := &rig{t: t, Conn: r.as(identity.Bridge)}
	var readers []<-chan string
	for range 100 {
		events := bridge.tail(bus.RosterStream, bus.Roster(identity.DefaultFleet))
		expect(t, events, "first", "live")
		readers = append(readers, events)
	}
	check(t, r.Store(t.Context(), "sg.roster.default.2", []byte("second")))
	for _, events := range readers {
		expect(t, events, "second")
	}
}

// fillShared makes the streams of format 1, with messages of two fleets, and returns what each stream of a fleet must get.
func fillShared(t *testing.T, r *rig) map[bus.Stream][]bus.Stored {
	js, err := jetstream.New(r.Conn.Conn)
	check(t, err)
	want := map[bus.Stream][]bus.Stored{}
	for _, shared := range []struct {
		name    string
		own     bus.FleetStream
		subject func(fleet string, i int) string
	}{
		{"jobs", bus.JobStream, func(fleet string, _ int) string { return bus.Jobs(fleet) }},
		{"pieces", bus.PieceStream, func(fleet string, i int) string { return bus.Piece(fleet, message.JobID{}, i) }},
		{"facts", bus.FactsStream, func(fleet string, i int) string { return bus.Facts(fleet, fmt.Sprint(i), message.Mine) }},
		{"ledger", bus.LedgerStream, func(fleet string, i int) string { return bus.Ledger(fleet, bus.JobEntry, fmt.Sprint(i)) }},
		{"presence", bus.PresenceStream, func(fleet string, i int) string { return bus.Presence(fleet, fmt.Sprint(i), "gw") }},
	} {
		// The CA's login cannot write the real subjects, so the stream maps some that it can.
		intake := "sg.ca.fill." + shared.name + "."
		name := "SG_" + strings.ToUpper(shared.name)
		_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{
			Name: name, Subjects: []string{bus.Intake(intake + ">")}, AllowMsgTTL: true,
			SubjectTransform: &jetstream.SubjectTransformConfig{Source: bus.Intake(intake + ">"), Destination: ">"},
		})
		check(t, err)
		for i := range 40 {
			subject := intake + shared.subject([]string{"a", "b"}[i%2], i)
			if shared.own == bus.JobStream || shared.own == bus.PieceStream {
				check(t, r.StoreUntil(t.Context(), subject, []byte{byte(i)}, time.Now().Add(time.Hour)))
			} else {
				check(t, r.Store(t.Context(), subject, []byte{byte(i)}))
			}
		}
		for _, m := range readAll(t, r, bus.Stream(name)) {
			own := shared.own.Of(bus.FleetOf(m.Subject))
			want[own] = append(want[own], m)
		}
	}
	return want
}

func readAll(t *testing.T, r *rig, stream bus.Stream) (all []bus.Stored) {
	check(t, r.Scan(t.Context(), bus.Reader{Stream: stream, Filter: "sg.>", Each: func(m bus.Stored) { all = append(all, m) }}))
	return all
}

func TestSharedStreamsAreSplitWhole(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t), t.Context()
	js, err := jetstream.New(r.Conn.Conn)
	check(t, err)
	check(t, js.DeleteStream(ctx, string(bus.PrivateStream)))
	want := fillShared(t, r)

	fleets := []string{"a", "b", "empty"}
	results := make(chan error)
	for range 2 { // as two replicas would, each of which tries again
		go func() {
			err := r.SplitStreams(ctx, fleets)
			if err != nil {
				err = r.SplitStreams(ctx, fleets)
			}
			results <- err
		}()
	}
	check(t, errors.Join(<-results, <-results))
	r.server.Stop()
	r.start()
	check(t, r.SplitStreams(ctx, fleets))
	for _, fleet := range fleets {
		check(t, r.CreateFleetStreams(ctx, fleet, 0, roomy))
	}

	for stream, messages := range want {
		got := readAll(t, r, stream)
		if len(got) < 20 || !reflect.DeepEqual(got, messages) {
			t.Errorf("%s has %v, want %v", stream, got, messages)
		}
	}
	if _, err := js.Stream(ctx, "SG_LEDGER"); !errors.Is(err, jetstream.ErrStreamNotFound) {
		t.Errorf("a shared stream is left: %v", err)
	}
	check(t, r.Store(ctx, bus.Ledger("a", bus.CancelEntry, "1"), []byte("new")))
	if got := scan(t, r.Conn, bus.LedgerStream.Of("a"), "sg.>"); len(got) != 21 || got[20] != "new" {
		t.Errorf("after a new entry the ledger has %q", got)
	}
}
