package guard

import (
	"fmt"
	"slices"
	"strings"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
)

// checkResource looks at the id under which a master of 3008 files the return.
func checkResource(mandate identity.Mandate, resource salt.Value) error {
	if resource.IsNil() {
		return nil
	}
	if mandate != identity.Resources {
		return fault.New("enrol it with a token of `saltgate ca token --mandate resources`",
			"it returns for the resource %.80q, and has no mandate for that", resource.Text())
	}
	return identity.CheckID(resource.Text())
}

// checkReturn looks at all that the master makes events of when it takes a return.
func checkReturn(id string, load salt.Map) error {
	if err := CheckJID(load.Get("jid").Text()); err != nil {
		return err
	}
	for _, run := range stateRuns(load.Get("fun"), load.Get("return")) {
		if err := checkStates(id, run); err != nil {
			return err
		}
	}
	return nil
}

// stateRuns returns the parts of a result that could be those of a state run. A
// job with several functions has its results in a list, or by name.
func stateRuns(fun, result salt.Value) []salt.Value {
	if mayRunStates(fun) {
		return []salt.Value{result}
	}
	if !slices.ContainsFunc(slices.Collect(fun.Items()), mayRunStates) {
		return nil
	}
	runs := slices.Collect(result.Items())
	for name, run := range result.Pairs() {
		if mayRunStates(name) {
			runs = append(runs, run)
		}
	}
	return runs
}

func mayRunStates(fun salt.Value) bool {
	return fun.IsExt() || slices.Contains([]string{"state.sls", "state.highstate", "state.apply"}, fun.Text())
}

// checkStates looks at each state of a run. For one that failed, the master fires
// the state's outcome under a tag that it makes from the state's key.
func checkStates(id string, run salt.Value) error {
	for key, outcome := range run.Pairs() {
		parts := strings.Split(key.Text(), "_|-")
		tag := parts[0] + "." + parts[len(parts)-1]
		if key.IsExt() || !mayFire(id, tag) {
			return fmt.Errorf("the result could make the master fire an event of its own, like %.80q", tag)
		}
		if mayPassForPeer(outcome) {
			return errPeer
		}
	}
	return nil
}
