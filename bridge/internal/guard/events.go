package guard

import (
	"errors"
	"fmt"
	"slices"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/salt"
)

const maxEvents = 10_000

var errManyEvents = fault.New("send them in parts", "more than %d events at once", maxEvents)

// checkEvents stops what would pass for an event of the master, or of another
// minion. The master's own filter misses the single form and pretag.
func checkEvents(id string, syndic bool, load salt.Map, dropped func(error)) (salt.Map, error) {
	if load.Get("events") == nil {
		return load, checkSingleEvent(id, syndic, load)
	}
	pretag, isText := load.Get("pretag").Bytes()
	if !load.Get("events").IsList() || !isText && !load.Get("pretag").IsNil() {
		return nil, errors.New("the events are not a list, or their pretag is not text")
	}
	events, err := listedEvents(load)
	if err != nil {
		return nil, err
	}
	if syndic && string(pretag) == "syndic/"+id {
		forwarded := forwardedEvents(id, events, dropped)
		return load.With("events", salt.List(forwarded...)).With("pretag", salt.Nil()), nil
	}
	var kept []salt.Value
	for _, event := range events {
		if err := checkListedEvent(id, string(pretag), event); err != nil {
			dropped(err)
			continue
		}
		kept = append(kept, event)
	}
	return load.With("events", salt.List(kept...)), nil
}

func listedEvents(load salt.Map) (events []salt.Value, err error) {
	for event := range load.Get("events").Items() {
		if len(events) == maxEvents {
			return nil, errManyEvents
		}
		events = append(events, event)
	}
	return events, nil
}

// checkSingleEvent looks at a load that the master fires whole, with the id in it.
func checkSingleEvent(id string, syndic bool, load salt.Map) error {
	tag := load.Get("tag").Text()
	// Under a job's tag, `salt` takes data with one of these keys for the job's outcome.
	claimsAnOutcome := slices.ContainsFunc([]string{"minions", "return", "error"}, func(key string) bool { return load.Get(key) != nil })
	switch {
	case isOwnProgress(id, tag) && !claimsAnOutcome:
		return nil
	case syndic && tag == "salt/syndic/"+id+"/start":
		return nil
	case mayFireStamped(id, tag):
		return nil
	}
	return errReserved(tag)
}

func checkListedEvent(id, pretag string, item salt.Value) error {
	event, err := parseEvent(item)
	if err != nil {
		return err
	}
	tag := event.Get("tag").Text()
	if !mayFire(id, tag) {
		return errReserved(tag)
	}
	joined := pretag + "/" + tag
	if pretag != "" && !mayFire(id, joined) {
		return errReserved(joined)
	}
	if mayHaveKey(event.Get("data"), "minions") && mayHaveKey(event.Get("data"), "jid") {
		return errors.New("only a syndic may add minions to a job")
	}
	return nil
}

// parseEvent reads an event of a list. The master fires its data, or the event
// itself if it has none.
func parseEvent(item salt.Value) (salt.Map, error) {
	event, err := salt.ParseMap(item)
	if err != nil {
		return nil, fmt.Errorf("an event is malformed: %w", err)
	}
	if mayPassForPeer(item) || mayPassForPeer(event.Get("data")) {
		return nil, errPeer
	}
	return event, nil
}
