// Package guard decides what a minion may say to a master. The master cannot
// decide that itself, because the bridge's key is good for every id.
//
// The bridge calls Check on each request before it goes to the master. The
// package keeps no state and does no I/O, so any goroutine may call it.
package guard

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
)

// commands is what a master offers to minions, less verify_minion,
// _syndic_return and _register_resources, which speak of other ids.
var commands = []string{
	"_return", "_minion_event", "_pillar", "_master_tops", "_master_opts",
	"_mine", "_mine_get", "_mine_delete", "_mine_flush",
	"_serve_file", "_file_find", "_file_hash", "_file_hash_and_stat", "_file_list", "_file_list_emptydirs",
	"_dir_list", "_symlink_list", "_file_envs", "_file_recv",
	"minion_pub", "minion_publish", "minion_runner", "pub_ret", "revoke_auth",
}

// ErrUnlisted marks a command that no minion may use.
var ErrUnlisted = errors.New("is not one that a minion may use")

// peerKey marks an event as coming from another master of a cluster. Masters of
// 3007 and 3008 obey such an event, also when they are in no cluster.
const peerKey = "__peer_id"

// CopyMark is in the data of an event that another master of the fleet had first. No reactor acts on such a one.
const CopyMark = "saltgate_copy"

var errPeer = fault.New("use another key", "the key %q or %q would pass for another master's word", peerKey, CopyMark)

// mayPassForPeer reports whether a map that becomes an event's data has the mark of another master.
func mayPassForPeer(data salt.Value) bool {
	return mayHaveKey(data, peerKey) || mayHaveKey(data, CopyMark)
}

// Check returns load as the minion with id may put it to the master. From a list
// of events it takes out those that may not pass, and tells dropped of each.
func Check(id string, mandate identity.Mandate, load salt.Map, dropped func(error)) (salt.Map, error) {
	cmd := load.Get("cmd").Text()
	syndic := mandate == identity.Syndic
	allowed := slices.Contains(commands, cmd) || syndic && cmd == "_syndic_return"
	if !allowed {
		return nil, fmt.Errorf("the command %.32q %w", cmd, ErrUnlisted)
	}
	// The master fires some loads whole, as the data of an event.
	if load.Get(peerKey) != nil {
		return nil, errPeer
	}
	load = load.Without("sig", "serial", CopyMark).With("id", salt.Str(id))
	switch cmd {
	case "_return":
		return load, errors.Join(checkResource(mandate, load.Get("resource_id")), checkReturn(id, load))
	case "_syndic_return":
		return checkForwardedReturns(id, load)
	case "pub_ret":
		return load, CheckJID(load.Get("jid").Text())
	case "_minion_event":
		return checkEvents(id, syndic, load, dropped)
	case "revoke_auth":
		return load, checkNamesOneKey(id)
	case "_master_tops":
		return withOwnID(id, load, "opts", "grains")
	}
	return load, nil
}

// checkNamesOneKey refuses an id that salt-key would read as a list or a pattern, and so as other minions' too.
func checkNamesOneKey(id string) error {
	if strings.ContainsAny(id, ",*?[") {
		return fault.New("run `saltgate-shim leave`", "the master would take the id %.80q for a pattern, and delete others' keys", id)
	}
	return nil
}

// CheckJID keeps a jid to one part of an event's tag, and of a path.
func CheckJID(jid string) error {
	isPath := strings.HasPrefix(jid, ".") || strings.ContainsAny(jid, `/\`)
	if jid == "" || len(jid) > 255 || isPath || strings.ContainsFunc(jid, unicode.IsControl) {
		return fmt.Errorf("%.64q is not a jid", jid)
	}
	return nil
}

// withOwnID sets the id in the maps under keys, and in those within them.
func withOwnID(id string, m salt.Map, keys ...string) (salt.Map, error) {
	for _, key := range keys {
		if m.Get(key).IsNil() {
			continue
		}
		inner, err := salt.ParseMap(m.Get(key))
		if err == nil && key == "opts" {
			inner, err = withOwnID(id, inner, "grains")
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", key, err)
		}
		m = m.With(key, inner.With("id", salt.Str(id)).Pack())
	}
	return m, nil
}

// mayHaveKey reports whether Salt could find the key name in the map m. Salt reads
// an unknown extension as text, so a key of that type could be any key.
func mayHaveKey(m salt.Value, name string) bool {
	for key := range m.Pairs() {
		if key.IsExt() || key.Text() == name {
			return true
		}
	}
	return false
}
