// Package events shows each master's events on all the others.
//
// The master that has an event first acts on it. Its bridge's Sender hears it there, and stores it in NATS. Every other
// bridge's Receiver fires a copy with guard.CopyMark in its data, for which the modules on that master do nothing. Order
// keeps one minion's events in sequence when they go to different masters.
package events

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"github.com/saltgate/saltgate/bridge/internal/guard"
	"github.com/saltgate/saltgate/bridge/internal/master"
	"github.com/saltgate/saltgate/internal/salt"
	"github.com/saltgate/saltgate/internal/salt/target"
)

const (
	subject = "copies"
	// startMark tells the salt/auth that stands for a minion's start from those of the bridge's own sign-ins.
	startMark = "saltgate_start"
)

// batch is one message between bridges.
type batch struct {
	Bridge string       `msgpack:"bridge"`
	Boot   string       `msgpack:"boot"`
	Number uint64       `msgpack:"number"` // rises with each of that boot
	Sent   time.Time    `msgpack:"sent"`
	Events []salt.Event `msgpack:"events"`
}

// localPrefixes start the tags by which a master's own processes talk to each other, or tell of their own state.
var localPrefixes = []string{
	"salt/event/", "salt/event_listen/", "salt/stats/", "salt/fileserver/", "salt/batch/", "salt/master/", "salt/cluster/",
	"cluster/peer", "cluster/event", "cluster/runner/", "cluster/raft/", "rotate_aes_key", "rotate_cluster_aes_key",
	"minion/refresh/", "resource/refresh/", master.MarkerTag,
}

// IsCopy reports whether another master had the event first.
func IsCopy(event salt.Event) bool { return event.Data.Get(guard.CopyMark) != nil }

// Filter decides which of a master's events the others get.
type Filter struct {
	Tags           []string      // globs; none lets every tag pass
	BridgeKey      func() []byte // as the master has it on file
	SpeaksForFleet func() bool   // on who is present
}

func (f Filter) passes(event salt.Event) bool {
	tag := event.Tag
	starts := func(prefix string) bool { return strings.HasPrefix(tag, prefix) }
	switch {
	case !event.Data.IsMap(), slices.ContainsFunc(localPrefixes, starts), strings.Contains(tag, "salt/reactors/manage"):
		return false
	case starts("salt/job/") && strings.HasSuffix(tag, "/publish"):
		return false
	case starts("salt/wheel/") && strings.HasPrefix(event.Data.Get("fun").Text(), "wheel.saltgate."):
		return false
	case tag == "salt/auth" && f.isOwnSignIn(event.Data):
		return false
	case starts("salt/presence/"): // the other masters fire none of their own
		return f.SpeaksForFleet()
	}
	return f.wants(tag)
}

func (f Filter) wants(tag string) bool {
	return len(f.Tags) == 0 || slices.ContainsFunc(f.Tags, func(glob string) bool { return target.Glob(glob, tag) })
}

func (f Filter) isOwnSignIn(data salt.Value) bool {
	key, _ := data.Get("pub").Bytes()
	return data.Get(startMark) == nil && bytes.Equal(bytes.TrimSpace(key), bytes.TrimSpace(f.BridgeKey()))
}

// SignIn returns the event that a stock master fires when a minion that it knows has started.
func SignIn(id string, key []byte, stamp salt.Field) salt.Event {
	data := salt.Map{
		{Key: "result", Value: salt.Bool(true)},
		{Key: "act", Value: salt.Str("accept")},
		{Key: "id", Value: salt.Str(id)},
		{Key: "pub", Value: salt.Str(key)},
		{Key: startMark, Value: salt.Bool(true)},
		stamp,
	}
	return salt.Event{Tag: "salt/auth", Data: data.Pack()}
}
