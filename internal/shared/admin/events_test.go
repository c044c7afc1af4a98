package admin

import (
	"cmp"
	"fmt"
	"testing"

	"github.com/saltgate/saltgate/internal/protocol/identity"
)

func read(t *testing.T, l *EventLog, fleet, cursor string, limit int) (texts, next string) {
	t.Helper()
	var r EventsRequest
	r.Fleet, r.Cursor, r.Limit = fleet, cursor, limit
	events, err := l.Read(r)
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range events.Items {
		texts += cmp.Or(e.ID, string(e.Kind)) + " "
	}
	return texts, events.Cursor
}

func TestAReaderGetsEachEventOfItsFleetOnce(t *testing.T) {
	var l EventLog
	_, cursor := read(t, &l, "shop", "", 2)
	for _, e := range [][2]string{{"shop", "a"}, {"bank", "b"}, {"", "gateway"}, {identity.NoFleet, "stranger"}, {"shop", "c"}} {
		l.add(Event{Fleet: e[0], ID: e[1]})
	}
	for _, want := range []string{"a gateway ", "c ", ""} {
		var got string
		got, cursor = read(t, &l, "shop", cursor, 2)
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if got, _ := read(t, &l, "", "", 4); got != "b gateway stranger c " {
		t.Errorf("an admin's newest are %q", got)
	}
}

func TestABusyFleetPushesOutOnlyItsOwnAndSaysSo(t *testing.T) {
	var l EventLog
	_, cursor := read(t, &l, "", "", 1)
	l.add(Event{Fleet: "shop", ID: "quiet"})
	for i := range maxEvents + 1 {
		l.add(Event{Fleet: "bank", ID: fmt.Sprint(i)})
	}
	for fleet, want := range map[string]string{"shop": "quiet ", "bank": "missed 1 "} {
		if got, _ := read(t, &l, fleet, cursor, 2); got != want {
			t.Errorf("%s got %q, want %q", fleet, got, want)
		}
	}
}
