package requests

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/saltgate/saltgate/internal/protocol/message"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/minionshim/internal/outbox"
)

func eventList(count int) salt.Map {
	event := salt.Map{{Key: "tag", Value: salt.Str("t")}, {Key: "data", Value: salt.Map{}.Pack()}}.Pack()
	return salt.Map{
		{Key: "cmd", Value: salt.Str("_minion_event")},
		{Key: "events", Value: salt.List(slices.Repeat([]salt.Value{event}, count)...)},
	}
}

func TestOnlyALateEventSaysWhenItWasFired(t *testing.T) {
	for age, wantsDate := range map[time.Duration]bool{0: false, time.Hour: true} {
		load := salt.Value(dated(outbox.Entry{Load: eventList(1).Pack(), Stored: time.Now().Add(-age)}))
		event := slices.Collect(load.Get("events").Items())[0]
		if hasDate := event.Get("data").Get(firedKey) != nil; hasDate != wantsDate {
			t.Errorf("after %s it has a date: %t", age, hasDate)
		}
	}
}

func TestALongListOfEventsGoesInParts(t *testing.T) {
	var sizes []int
	for _, part := range inParts(eventList(maxEvents + 1)) {
		sizes = append(sizes, len(slices.Collect(part.Get("events").Items())))
	}
	if !slices.Equal(sizes, []int{maxEvents, 1}) {
		t.Errorf("the parts have %v events", sizes)
	}
}

func TestAResultThatCannotBeCarriedBecomesAFailure(t *testing.T) {
	load := withinLimits(salt.Map{{Key: "return", Value: salt.Str("deep")}, {Key: "retcode", Value: salt.Int(0)}}, true)
	if code, _ := load.Get("retcode").Int(); code == 0 || !strings.Contains(load.Get("return").Text(), "nested more than 512") {
		t.Errorf("it returns %q, with the code %d", load.Get("return").Text(), code)
	}
}

func TestAValueThatDoesNotFitTheMineBecomesAnError(t *testing.T) {
	large := salt.Map{{Key: "disks", Value: salt.Str(strings.Repeat("x", message.MaxFacts))}}
	load := tooLargeForTheMine(salt.Map{{Key: "cmd", Value: salt.Str("_mine")}, {Key: "data", Value: large.Pack()}})
	if got := load.Get("data").Get("disks").Text(); !strings.HasSuffix(got, "mine must be below 32 MiB") {
		t.Errorf("the mine gets %.100q", got)
	}
}
