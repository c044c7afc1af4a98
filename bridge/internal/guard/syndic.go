package guard

import (
	"errors"
	"fmt"

	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
)

// checkForwardedReturns lets a syndic return for any id, but holds each return to
// the rules for a minion's own.
func checkForwardedReturns(id string, load salt.Map) (salt.Map, error) {
	if !load.Get("load").IsList() {
		return nil, errors.New("a syndic's returns are not a list")
	}
	var jobs []salt.Value
	for item := range load.Get("load").Items() {
		job, err := salt.ParseMap(item)
		if err == nil {
			err = checkForwardedJob(job)
		}
		if err != nil {
			return nil, fmt.Errorf("a syndic's return: %w", err)
		}
		jobs = append(jobs, job.Without("sig").With("id", salt.Str(id)).Pack())
	}
	return load.With("load", salt.List(jobs...)), nil
}

func checkForwardedJob(job salt.Map) error {
	if err := CheckJID(job.Get("jid").Text()); err != nil {
		return err
	}
	for id, value := range job.Get("return").Pairs() {
		if err := checkForwardedReturn(job, id.Text(), value); err != nil {
			return err
		}
	}
	return nil
}

// checkForwardedReturn builds one minion's return as the master does: it lays the
// minion's fields over the jid and id, and the job's function over those.
func checkForwardedReturn(job salt.Map, id string, value salt.Value) error {
	if err := identity.CheckID(id); err != nil {
		return err
	}
	one, err := salt.ParseMap(value)
	if err != nil {
		return err
	}
	if one.Get("id") != nil || one.Get("jid") != nil || one.Get("resource_id") != nil {
		return errors.New("it names another id or jid within")
	}
	if mayPassForPeer(value) {
		return errPeer
	}
	one = one.With("jid", job.Get("jid"))
	if fun := job.Get("fun"); fun != nil {
		one = one.With("fun", fun)
	}
	return checkReturn(id, one)
}

// forwardedEvents passes on the events of a syndic's master and minions. Salt
// fires each twice: as it is, and under syndic/<id>/. The first is left out where
// it would pass for this master's own.
func forwardedEvents(id string, events []salt.Value, dropped func(error)) (kept []salt.Value) {
	for _, item := range events {
		event, err := parseEvent(item)
		if err != nil {
			dropped(err)
			continue
		}
		tag := event.Get("tag").Text()
		joined := "syndic/" + id + "/" + tag
		if malformed(tag) || malformed(joined) {
			dropped(errReserved(tag))
			continue
		}
		if !mastersOwn(tag) {
			kept = append(kept, item)
		}
		kept = append(kept, event.With("tag", salt.Str(joined)).Pack())
	}
	return kept
}
