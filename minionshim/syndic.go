package minionshim

import (
	"errors"
	"maps"
	"slices"

	"github.com/saltgate/saltgate/internal/base/fault"
	"github.com/saltgate/saltgate/internal/protocol/identity"
	"github.com/saltgate/saltgate/internal/salt"
)

var errNoSyndic = fault.New("join again with an empty --dir, and a token of `saltgate ca token --mandate syndic --replace`",
	"a syndic uses this shim, whose certificate is that of an ordinary minion")

// storeForwarded splits what a syndic has gathered, so that each part goes to
// the master that published its job.
func (s *shim) storeForwarded(load salt.Map) (err error) {
	if s.identity.Current().Mandate() != identity.Syndic {
		return errNoSyndic
	}
	key, items := "events", slices.Collect(load.Get("events").Items())
	if load.Get("cmd").Text() == "_syndic_return" {
		if key, items = "load", slices.Collect(load.Get("load").Items()); !load.Get("load").IsList() {
			items, load = []salt.Value{load.Without("cmd").Pack()}, salt.Map{{Key: "cmd", Value: load.Get("cmd")}}
		}
	}
	parts := map[string][]salt.Value{}
	for _, item := range items {
		jid := item.Get("jid").Text()
		if key == "events" {
			if jid = item.Get("data").Get("jid").Text(); jid == "" {
				jid = item.Get("tag").Text() // a job's oldest tag is its bare jid
			}
			if s.journal.Find(jid).Bridge == "" {
				jid = ""
			}
		}
		parts[jid] = append(parts[jid], item)
	}
	for _, jid := range slices.Sorted(maps.Keys(parts)) {
		for _, part := range inParts(load.With(key, salt.List(parts[jid]...))) {
			err = errors.Join(err, s.storeFor(jid, part))
		}
	}
	return err
}
