package bus_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/protocol/testca"
	"github.com/saltgate/saltgate/internal/shared/bus"
)

type onWrite func()

func (f onWrite) Write(p []byte) (int, error) { f(); return len(p), nil }

func TestConnectNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	stranger := testca.Source(testca.New(t).Issue(t, identity.NewName(identity.Gateway, "", "g")))
	for _, urls := range [][]string{nil, {"tls://a b"}} {
		if _, err := bus.Connect(t.Context(), urls, stranger, quiet); fault.Hint(err) == "" {
			t.Errorf("URLs %q gave %v, want an error with a hint", urls, err)
		}
	}
	ctx, giveUp := context.WithCancelCause(t.Context())
	defer giveUp(nil)
	log := slog.New(slog.NewTextHandler(onWrite(func() { giveUp(context.DeadlineExceeded) }), nil))
	if _, err := bus.Connect(ctx, []string{"tls://" + r.config.Listen}, stranger, log); !errors.Is(err, identity.ErrForeign) {
		t.Errorf("another installation's server gave %v", err)
	}
}

func TestCreateStreamsAgainKeepsTheData(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	check(t, r.Store(t.Context(), "sg.ca.key", []byte("kept")))
	check(t, r.CreateStreams(t.Context(), 1))
	if got := scan(t, r.Conn, bus.PrivateStream, "sg.ca.>"); !slices.Equal(got, []string{"kept"}) {
		t.Errorf("the stream holds %q", got)
	}
	if err := r.CreateStreams(t.Context(), 3); fault.Hint(err) == "" {
		t.Errorf("three replicas on one server gave %v", err)
	}
}

func TestReplaceHasOneWinner(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const subject = "sg.ca.token"
	for round := range 3 {
		before, err := r.Last(t.Context(), bus.PrivateStream, subject)
		check(t, err)
		if (before.Seq == 0) != (round == 0) {
			t.Fatalf("round %d starts from %+v", round, before)
		}
		var racers sync.WaitGroup
		winners := make(chan string, 8)
		for racer := range cap(winners) {
			racers.Go(func() {
				if err := r.Replace(t.Context(), subject, before.Seq, []byte(strconv.Itoa(racer))); err == nil {
					winners <- strconv.Itoa(racer)
				} else if !errors.Is(err, bus.ErrConflict) {
					t.Error(err)
				}
			})
		}
		racers.Wait()
		after, err := r.Last(t.Context(), bus.PrivateStream, subject)
		check(t, err)
		if n := len(winners); n != 1 || string(after.Data) != <-winners || after.Subject != subject || after.Time.IsZero() {
			t.Fatalf("%d winners left %+v", n, after)
		}
	}
}

func TestScanReadsWhatMatchesInOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	if got := scan(t, r.Conn, bus.RosterStream, bus.Roster("a")); got != nil {
		t.Errorf("an empty stream gave %q", got)
	}
	check(t, r.Store(t.Context(), "sg.roster.a.0", []byte("replaced")))
	check(t, r.Store(t.Context(), "sg.roster.b.0", []byte("of another fleet")))
	var want []string
	for i := range 600 { // more than two batches
		want = append(want, strconv.Itoa(i))
		check(t, r.Store(t.Context(), "sg.roster.a."+want[i], []byte(want[i])))
	}
	if got := scan(t, r.Conn, bus.RosterStream, bus.Roster("a")); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestTailOutlivesTheServer(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	check(t, r.Store(t.Context(), "sg.ca.1", []byte("old")))
	events := r.tail(bus.PrivateStream, "sg.ca.>")
	expect(t, events, "old", "live")
	check(t, r.Store(t.Context(), "sg.ca.2", []byte("new")))
	expect(t, events, "new")

	r.server.Stop()
	expect(t, events, "stale")
	r.start()
	expect(t, events, "old", "new", "live")
	check(t, r.Store(t.Context(), "sg.ca.3", []byte("after the restart")))
	expect(t, events, "after the restart")

	// Sequence numbers start again, which must not hide new messages.
	r.server.Stop()
	expect(t, events, "stale")
	r.config.Dir = t.TempDir()
	r.start()
	t.Cleanup(r.server.Stop) // before its directory goes
	check(t, r.Linked.Until(t.Context(), r.IsConnected))
	check(t, r.CreateStreams(t.Context(), 0))
	expect(t, events, "live")
	check(t, r.Store(t.Context(), "sg.ca.4", []byte("on an empty disk")))
	expect(t, events, "on an empty disk")
}

func TestStoreOutwaitsARestart(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.server.Stop()
	check(t, r.Linked.Until(t.Context(), r.IsReconnecting))
	if err := r.Publish(bus.Intake("sg.audit.now"), nil); err == nil {
		t.Error("a plain message was queued while the server was down")
	}
	stored := make(chan error, 1)
	go func() { stored <- r.Store(t.Context(), "sg.audit.issue", []byte("once")) }()
	r.start()
	check(t, <-stored)
	if got := scan(t, r.Conn, bus.AuditStream, "sg.audit.*"); !slices.Equal(got, []string{"once"}) {
		t.Errorf("the stream holds %q", got)
	}
}

func TestScanEndsWhileWritesGoOn(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	check(t, r.Store(t.Context(), "sg.audit.x", nil))
	var seen atomic.Int32
	check(t, r.Scan(t.Context(), bus.Reader{Stream: bus.AuditStream, Filter: "sg.audit.*", Each: func(bus.Stored) {
		if seen.Add(1) < 100 {
			check(t, r.Store(t.Context(), "sg.audit.x", nil))
		}
	}}))
	if n := seen.Load(); n == 0 || n >= 100 {
		t.Errorf("the scan saw %d messages", n)
	}
}

func TestPiecesGoFromBridgeToGateway(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	check(t, r.CreateFleetStreams(t.Context(), identity.DefaultFleet, 0, roomy))
	bridge, gateway := r.as(identity.Bridge), r.as(identity.Gateway)
	piece := bytes.Repeat([]byte{7}, message.PieceSize)
	subject := func(index int) string { return bus.Piece(identity.DefaultFleet, message.JobID{1}, index) }
	check(t, bridge.StoreUntil(t.Context(), subject(0), piece, time.Now().Add(time.Minute)))
	if got, err := gateway.Piece(t.Context(), subject(0)); err != nil || !bytes.Equal(got, piece) {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
	if got, err := gateway.Piece(t.Context(), subject(1)); err == nil {
		t.Errorf("a missing piece came as %q", got)
	}
	if err := bridge.Store(t.Context(), subject(2), make([]byte, 2<<20)); !errors.Is(err, nats.ErrMaxPayload) {
		t.Errorf("2 MiB gave %v", err)
	}
}
